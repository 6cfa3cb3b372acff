package turn

import (
	"crypto/hmac"
	"crypto/sha1"
	"encoding/base64"
	"errors"
	"fmt"
	"net/netip"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/internal/testing/testenv"
)

const sharedSecret = "test secret"

var loopback = netip.MustParseAddrPort("127.0.0.1:0")

func mintCredentials(name string, life time.Duration) Credentials {
	user := fmt.Sprintf("%d:%s", time.Now().Add(life).Unix(), name)
	mac := hmac.New(sha1.New, []byte(sharedSecret))
	mac.Write([]byte(user))
	return Credentials{user, base64.StdEncoding.EncodeToString(mac.Sum(nil))}
}

// startCoturn runs coturn on loopback. Clients retransmit until it is listening.
func startCoturn(t *testing.T, at netip.AddrPort) (kill func()) {
	dir := t.TempDir()
	server := exec.Command(testenv.NeedProgram(t, "turnserver"), "-n", "--no-cli", "--no-tls", "--no-dtls",
		"--listening-ip=127.0.0.1", "--relay-ip=127.0.0.1", fmt.Sprint("--listening-port=", at.Port()),
		"--allow-loopback-peers", "--relay-threads=1", "--realm=test", "--stale-nonce=1",
		"--use-auth-secret", "--static-auth-secret="+sharedSecret, "--log-file=stdout",
		"--pidfile="+filepath.Join(dir, "pid"), "--db="+filepath.Join(dir, "db"))
	if err := server.Start(); err != nil {
		t.Fatal(err)
	}
	kill = func() { _, _ = server.Process.Kill(), server.Wait() }
	t.Cleanup(kill)
	return kill
}

// A socketClient drives a Client over a real socket.
type socketClient struct {
	*Client
	t            *testing.T
	conn         socket.Conn
	relay        netip.AddrPort
	packets      chan []byte
	lastPayloads map[netip.AddrPort]string // each peer's last payload
}

func newSocketClient(t *testing.T, relay netip.AddrPort, credentials Credentials, stream bool) *socketClient {
	conn, err := socket.System.ListenUDP(loopback)
	if stream && err == nil {
		conn.Close()
		conn, err = socket.Dialer{Network: socket.System}.Dial(t.Context(), relay.String(), false)
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	p := &socketClient{New(credentials), t, conn, relay, make(chan []byte, 1024), map[netip.AddrPort]string{}}
	go func() {
		for {
			batch := socket.NewBatch(1, 1500)
			if _, err := conn.Read(batch); err != nil {
				return
			}
			p.packets <- batch[0].Data
		}
	}()
	return p
}

func (p *socketClient) sendPacket(packet []byte) {
	p.conn.Write([]socket.Packet{{Data: packet, Remote: p.relay}})
}

func (p *socketClient) waitUntil(what string, done func() bool) {
	p.t.Helper()
	for giveUp := time.After(20 * time.Second); !done(); {
		for packet := p.Pack(time.Now(), nil); packet != nil; packet = p.Pack(time.Now(), nil) {
			p.sendPacket(packet)
		}
		if done() {
			return
		}
		select {
		case packet := <-p.packets:
			if number, payload, err := wire.ParseChannelData(packet); err != nil {
				p.Receive(time.Now(), packet)
			} else if peer, ok := p.Peer(number); ok {
				p.lastPayloads[peer] = string(payload)
			}
		case <-time.After(time.Until(p.Deadline())):
		case <-giveUp:
			p.t.Fatalf("never: %s (Err: %v)", what, p.Err())
		}
	}
}

func (p *socketClient) waitForAllocation() netip.AddrPort {
	p.t.Helper()
	p.waitUntil("an allocation", func() bool { return p.RelayedAddress().IsValid() })
	return p.RelayedAddress()
}

// exchangePayloads checks that a and b receive each other's packets through the relay.
func exchangePayloads(a, b *socketClient) {
	a.t.Helper()
	both := map[*socketClient]*socketClient{a: b, b: a}
	for from, to := range both {
		peer := to.waitForAllocation()
		from.Bind(peer)
		from.waitUntil("a channel", func() bool { _, ok := from.Channel(peer); return ok })
	}
	for from, to := range both {
		for _, text := range []string{"a", "ab", "abc", "abcd", "abcde"} {
			number, _ := from.Channel(to.RelayedAddress())
			from.sendPacket(append(wire.AppendChannelHeader(nil, number, len(text)), text...))
			to.waitUntil("the payload "+text, func() bool { return to.lastPayloads[from.RelayedAddress()] == text })
		}
	}
}

func TestCoturnRelaysBetweenUDPAndTCP(t *testing.T) {
	t.Parallel()
	relay := testenv.Address(t)
	startCoturn(t, relay)
	a := newSocketClient(t, relay, mintCredentials("a", time.Hour), false)
	a.waitForAllocation()
	b := newSocketClient(t, relay, mintCredentials("b", time.Hour), true)
	exchangePayloads(a, b)

	relayed, nonce := a.RelayedAddress(), a.auth.nonce
	a.waitUntil("a refresh under a new nonce", func() bool {
		a.CheckAllocation(time.Now())
		return a.auth.nonce != nonce && !a.request.isPending() && a.request.challengeCount == 0
	})
	if a.RelayedAddress() != relayed {
		t.Errorf("a stale nonce moved the allocation from %v to %v", relayed, a.RelayedAddress())
	}

	binding := NewBinding()
	a.sendPacket(binding.Request())
	for packet := range a.packets {
		if mapped, ok := binding.ParseResponse(packet); ok {
			if mapped != a.conn.LocalAddr() {
				t.Errorf("mapped to %v, expected %v", mapped, a.conn.LocalAddr())
			}
			break
		}
	}
}

func TestCoturnRestartsAfterCredentialsWereRenewed(t *testing.T) {
	t.Parallel()
	relay := testenv.Address(t)
	kill := startCoturn(t, relay)
	a := newSocketClient(t, relay, mintCredentials("a", time.Hour), false)
	a.waitForAllocation()
	a.SetCredentials(mintCredentials("a", 2*time.Hour))
	kill()
	startCoturn(t, relay)
	a.waitUntil("the loss", func() bool { a.CheckAllocation(time.Now()); return !a.RelayedAddress().IsValid() })
	a.waitForAllocation()
	exchangePayloads(a, newSocketClient(t, relay, mintCredentials("b", time.Hour), false))
}

func TestCoturnHoldsAStaleAllocation(t *testing.T) {
	t.Parallel()
	relay, credentials := testenv.Address(t), mintCredentials("a", time.Hour)
	startCoturn(t, relay)
	a := newSocketClient(t, relay, credentials, false)
	a.waitForAllocation()
	a.Client = New(credentials)
	a.waitForAllocation()
	exchangePayloads(a, newSocketClient(t, relay, mintCredentials("b", time.Hour), false))
}

func TestCoturnRefusesCredentials(t *testing.T) {
	t.Parallel()
	relay, good := testenv.Address(t), mintCredentials("a", time.Hour)
	startCoturn(t, relay)
	expired := newSocketClient(t, relay, mintCredentials("a", -time.Hour), false)
	expired.waitUntil("refusal of expired ones", func() bool { return errors.Is(expired.Err(), ErrCredentials) })
	a := newSocketClient(t, relay, Credentials{good.Username, "wrong"}, false)
	a.waitUntil("refusal of wrong ones", func() bool { return errors.Is(a.Err(), ErrCredentials) })
	a.SetCredentials(good)
	a.waitForAllocation()
	a.Release()
	a.waitUntil("the release", a.Released)
}

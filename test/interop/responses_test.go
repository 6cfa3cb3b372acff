package interop

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/pion/stun/v4"

	"github.com/punchthrough-net/punchthrough/internal/testing/testenv"
)

// A script prepares a client, and returns the packet whose response is compared.
type script func(*rawClient) []byte

const (
	allocate, refresh = stun.MethodAllocate, stun.MethodRefresh
	permit, bind      = stun.MethodCreatePermission, stun.MethodChannelBind

	// No data is sent to these.
	somePeer, otherPeer, ipv6Peer peer = "127.0.0.1:9", "127.0.0.1:10", "[::1]:9"
)

func newUnsignedScript(method stun.Method, attributes ...stun.Setter) script {
	return func(*rawClient) []byte { return buildRequest(method, attributes...).Raw }
}

func newSignedScript(method stun.Method, attributes ...stun.Setter) script {
	return func(c *rawClient) []byte { return c.buildSignedRequest(method, attributes...).Raw }
}

func newAllocatedScript(method stun.Method, attributes ...stun.Setter) script {
	return func(c *rawClient) []byte { return c.createAllocation().buildSignedRequest(method, attributes...).Raw }
}

func newBoundScript(attributes ...stun.Setter) script {
	return func(c *rawClient) []byte {
		c.createAllocation().expectCode(0, bind, channelAttribute(0x4000), somePeer)
		return c.buildSignedRequest(bind, attributes...).Raw
	}
}

// newModifiedAllocate returns a script that calls modify between the challenge and the Allocate
// request.
func newModifiedAllocate(modify func(*rawClient)) script {
	return func(c *rawClient) []byte {
		c.buildSignedRequest(allocate)
		modify(c)
		return c.buildSignedRequest(allocate, overUDP).Raw
	}
}

// signedWithout returns a script whose Allocate omits the username, realm or nonce, for index 0, 1 or
// 2.
func signedWithout(index int) script {
	return func(c *rawClient) []byte {
		c.buildSignedRequest(allocate)
		parts := []stun.Setter{stun.NewUsername(c.username), c.realm, c.nonce}
		parts[index] = overUDP
		return buildRequest(allocate, append(parts, c.integrityKey())...).Raw
	}
}

func newCorruptedBinding(corrupt func([]byte) []byte) script {
	return func(*rawClient) []byte { return corrupt(buildRequest(stun.MethodBinding, stun.Fingerprint).Raw) }
}

func appendAttribute(s script, extra stun.Setter) script {
	return func(c *rawClient) []byte {
		m := &stun.Message{Raw: s(c)}
		requireNoError(c.t, m.Decode())
		requireNoError(c.t, extra.AddTo(m))
		return m.Raw
	}
}

func familyAttribute(n byte) stun.Setter {
	return rawAttribute(stun.AttrRequestedAddressFamily, n, 0, 0, 0)
}

var (
	unknown  = rawAttribute(0x7777, 1, 2, 3, 4)
	badToken = rawAttribute(stun.AttrReservationToken, 1, 2, 3, 4, 5, 6, 7, 8)
)

// A response is summarized by its code and the attributes that a client uses. coturn is set only where
// its response differs, and docs/relay.md must then explain the case by name.
var answerCases = []struct {
	name           string
	script         script
	relayd, coturn string
}{
	{"Binding", newUnsignedScript(stun.MethodBinding), "ok mapped", ""},
	{"Binding with a fingerprint", newUnsignedScript(stun.MethodBinding, stun.Fingerprint), "ok mapped fingerprint", ""},
	{"Binding with an optional attribute", newUnsignedScript(stun.MethodBinding, rawAttribute(0xF777, 1)), "ok mapped", ""},
	{"Binding with an unknown attribute", newUnsignedScript(stun.MethodBinding, unknown), "420 unknown=7777", ""},
	{"Binding with two unknown attributes", newUnsignedScript(stun.MethodBinding, unknown, rawAttribute(0x7778)), "420 unknown=77777778", ""},
	{"Binding with CHANGE-REQUEST", newUnsignedScript(stun.MethodBinding, rawAttribute(stun.AttrChangeRequest, 0, 0, 0, 6)), "420 unknown=0003", "420"},
	{"Wrong fingerprint", newCorruptedBinding(func(p []byte) []byte { p[len(p)-1]++; return p }), "silence", ""},
	{"Wrong magic cookie", newCorruptedBinding(func(p []byte) []byte { p[3], p[4] = 0, 0; return p[:20] }), "silence", ""},
	{"Cut header", newCorruptedBinding(func(p []byte) []byte { return p[:19] }), "silence", ""},
	{"Cut attribute", newCorruptedBinding(func(p []byte) []byte { return p[:24] }), "silence", ""},
	{"Bytes after the message", newCorruptedBinding(func(p []byte) []byte { return append(p, 1, 2, 3, 4) }), "silence", ""},
	{"Attribute longer than the message", newCorruptedBinding(func(p []byte) []byte { p[20], p[23] = 0xF7, 40; return p }), "silence", "ok mapped"},
	{"A response", newCorruptedBinding(func(p []byte) []byte { p[0], p[3] = 1, 0; return p[:20] }), "silence", ""},
	{"An indication", newCorruptedBinding(func(p []byte) []byte { p[1], p[3] = 0x11, 0; return p[:20] }), "silence", ""},
	{"ChannelData without an allocation", func(*rawClient) []byte { return []byte("\x40\x00\x00\x04data") }, "silence", ""},
	{"Unknown method", newAllocatedScript(0x0FF), "400 signed", ""},

	{"Allocate unsigned", newUnsignedScript(allocate, overUDP), "401 challenge", ""},
	{"Wrong password", newModifiedAllocate(func(c *rawClient) { c.password += "x" }), "401 challenge", ""},
	{"Expired credentials", newModifiedAllocate(func(c *rawClient) { c.setCredentials(Secret, "alice", -time.Hour) }), "401 challenge", ""},
	{"Wrong nonce", newModifiedAllocate(func(c *rawClient) { c.nonce = stun.NewNonce("0123456789abcdef") }), "438 challenge", ""},
	{"Wrong realm", newModifiedAllocate(func(c *rawClient) { c.realm = stun.NewRealm("other") }), "401 challenge", "437"},
	{"No username", signedWithout(0), "400", ""},
	{"No realm", signedWithout(1), "400", ""},
	{"No nonce", signedWithout(2), "400", ""},

	{"Allocate", newSignedScript(allocate, overUDP), "ok mapped relayed=IPv4 lifetime=600 signed", ""},
	{"Allocate with a fingerprint", appendAttribute(newSignedScript(allocate, overUDP), stun.Fingerprint), "ok mapped relayed=IPv4 lifetime=600 signed fingerprint", ""},
	{"Allocate repeated", func(c *rawClient) []byte {
		m := c.buildSignedRequest(allocate, overUDP)
		c.roundTrip(m)
		return m.Raw
	}, "ok mapped relayed=IPv4 lifetime=600 signed", ""},
	{"Allocate twice", newAllocatedScript(allocate, overUDP), "437 signed", "437"},
	{"No transport", newSignedScript(allocate), "400 signed", ""},
	{"Short transport", newSignedScript(allocate, rawAttribute(stun.AttrRequestedTransport, 17)), "400 signed", ""},
	{"Unknown transport", newSignedScript(allocate, rawAttribute(stun.AttrRequestedTransport, 99, 0, 0, 0)), "442 signed", "400 signed"},
	{"TCP allocation over UDP", newSignedScript(allocate, rawAttribute(stun.AttrRequestedTransport, 6, 0, 0, 0)), "442 signed", "400 signed"},
	{"Lifetime of 30 s", newSignedScript(allocate, overUDP, lifetimeAttribute(30)), "ok mapped relayed=IPv4 lifetime=30 signed", "ok mapped relayed=IPv4 lifetime=600 signed"},
	{"Lifetime of a day", newSignedScript(allocate, overUDP, lifetimeAttribute(86400)), "ok mapped relayed=IPv4 lifetime=600 signed", "ok mapped relayed=IPv4 lifetime=3600 signed"},
	{"Short lifetime", newSignedScript(allocate, overUDP, rawAttribute(stun.AttrLifetime, 1)), "400 signed", ""},
	{"Unknown family", newSignedScript(allocate, overUDP, familyAttribute(9)), "440 signed", ""},
	{"EVEN-PORT with a reservation", newSignedScript(allocate, overUDP, rawAttribute(stun.AttrEvenPort, 0x80)), "ok mapped relayed=IPv4 lifetime=600 token signed", ""},
	{"Unknown token", newSignedScript(allocate, overUDP, badToken), "508 signed", "404 signed"},
	{"Token and EVEN-PORT", newSignedScript(allocate, overUDP, badToken, rawAttribute(stun.AttrEvenPort, 0)), "400 signed", ""},
	{"Token and family", newSignedScript(allocate, overUDP, badToken, familyAttribute(1)), "400 signed", ""},
	{"DONT-FRAGMENT", newSignedScript(allocate, overUDP, rawAttribute(stun.AttrDontFragment)), "420 unknown=001a signed", "ok mapped relayed=IPv4 lifetime=600 signed"},
	{"Allocate with an unknown attribute", newSignedScript(allocate, overUDP, unknown), "420 unknown=7777 signed", ""},

	{"Refresh", newAllocatedScript(refresh), "ok lifetime=600 signed", ""},
	{"Release", newAllocatedScript(refresh, lifetimeAttribute(0)), "ok lifetime=0 signed", ""},
	{"Release after the signature", appendAttribute(newAllocatedScript(refresh), lifetimeAttribute(0)), "ok lifetime=600 signed", "ok lifetime=0 signed"},
	{"Refresh with a short lifetime", newAllocatedScript(refresh, rawAttribute(stun.AttrLifetime, 1)), "400 signed", ""},
	{"Refresh in the other family", newAllocatedScript(refresh, familyAttribute(2)), "443 signed", ""},
	{"Refresh without an allocation", newSignedScript(refresh), "437 signed", ""},
	{"Refresh by another user", func(c *rawClient) []byte {
		return c.createAllocation().setCredentials(Secret, "bob", time.Hour).buildSignedRequest(refresh).Raw
	}, "441 signed", "441"},

	{"Permission", newAllocatedScript(permit, somePeer, otherPeer), "ok signed", ""},
	{"Permission without an allocation", newSignedScript(permit, somePeer), "437 signed", "400 signed"},
	{"Permission without a peer", newAllocatedScript(permit), "400 signed", ""},
	{"Permission for a cut address", newAllocatedScript(permit, rawAttribute(stun.AttrXORPeerAddress, 0, 1, 0, 9)), "400 signed", "ok signed"},
	{"Permission in the other family", newAllocatedScript(permit, ipv6Peer), "443 signed", ""},
	{"Permission for a denied peer", newAllocatedScript(permit, peer("127.0.0.9:9")), "403 signed", ""},

	{"Channel", newAllocatedScript(bind, channelAttribute(0x4000), somePeer), "ok signed", ""},
	{"Channel 0x7FFF", newAllocatedScript(bind, channelAttribute(0x7FFF), somePeer), "ok signed", ""},
	{"Channel 0x3FFF", newAllocatedScript(bind, channelAttribute(0x3FFF), somePeer), "400 signed", ""},
	{"Channel 0x8000", newAllocatedScript(bind, channelAttribute(0x8000), somePeer), "400 signed", ""},
	{"Channel without a number", newAllocatedScript(bind, somePeer), "400 signed", ""},
	{"Channel without a peer", newAllocatedScript(bind, channelAttribute(0x4000)), "400 signed", ""},
	{"Channel without an allocation", newSignedScript(bind, channelAttribute(0x4000), somePeer), "437 signed", "400 signed"},
	{"Channel in the other family", newAllocatedScript(bind, channelAttribute(0x4000), ipv6Peer), "443 signed", ""},
	{"Channel to a denied peer", newAllocatedScript(bind, channelAttribute(0x4000), peer("127.0.0.9:9")), "403 signed", ""},
	{"Channel renewed", newBoundScript(channelAttribute(0x4000), somePeer), "ok signed", ""},
	{"Channel to a second peer", newBoundScript(channelAttribute(0x4000), otherPeer), "400 signed", ""},
	{"Second channel to a peer", newBoundScript(channelAttribute(0x4001), somePeer), "400 signed", ""},
}

func (c *rawClient) summarizeResponse(packet []byte) string {
	m := &stun.Message{Raw: packet}
	if packet == nil {
		return "silence"
	}
	requireNoError(c.t, m.Decode())
	words := []string{"ok"}
	if code := parseErrorCode(m).Code; code != 0 {
		words[0] = fmt.Sprint(int(code))
	}
	note := func(present bool, word string) {
		if present {
			words = append(words, word)
		}
	}
	var mapped, relayed stun.XORMappedAddress
	note(mapped.GetFrom(m) == nil && mapped.String() == c.conn.LocalAddr().String(), "mapped")
	note(relayed.GetFromAs(m, stun.AttrXORRelayedAddress) == nil && relayed.IP.To4() != nil, "relayed=IPv4")
	if value, err := m.Get(stun.AttrLifetime); err == nil {
		note(true, fmt.Sprint("lifetime=", binary.BigEndian.Uint32(value)))
	}
	value, err := m.Get(stun.AttrUnknownAttributes)
	note(err == nil, fmt.Sprintf("unknown=%x", value))
	note(m.Contains(stun.AttrReservationToken), "token")
	note(m.Contains(stun.AttrNonce) && m.Contains(stun.AttrRealm), "challenge")
	note(c.integrityKey().Check(m) == nil, "signed")
	note(stun.Fingerprint.Check(m) == nil, "fingerprint")
	return strings.Join(words, " ")
}

func startCoturn(t *testing.T) netip.AddrPort {
	address, dir := testenv.Address(t), t.TempDir()
	coturn := exec.CommandContext(t.Context(), testenv.NeedProgram(t, "turnserver"), "-n", "--no-cli", "--no-tls", "--no-dtls", "--no-rfc5780",
		"--no-stun-backward-compatibility", "--listening-ip=127.0.0.1", "--relay-ip=127.0.0.1", fmt.Sprint("--listening-port=", address.Port()),
		"--allow-loopback-peers", "--denied-peer-ip=127.0.0.9", "--relay-threads=1", "--realm=turn", "--use-auth-secret", "--static-auth-secret="+Secret,
		"--log-file=stdout", "--pidfile="+filepath.Join(dir, "pid"), "--db="+filepath.Join(dir, "db"))
	requireNoError(t, coturn.Start())
	t.Cleanup(func() { _ = coturn.Wait() }) // the error only reports the kill
	c := udpClient(t, address)
	for range 200 {
		c.writePacket(buildRequest(stun.MethodBinding).Raw)
		if c.readPacket(100*time.Millisecond) != nil {
			return address
		}
	}
	t.Fatal("coturn does not answer")
	return address
}

func TestRelaydAnswersAsCoturnDoes(t *testing.T) {
	coturn, relayd := startCoturn(t), StartRelayd(t, testenv.Build(t, "cmd/relayd"), "127.0.0.1").Address
	manual, err := os.ReadFile("../../docs/relay.md")
	requireNoError(t, err)
	var cases sync.WaitGroup // the cases run concurrently, so that their timeouts overlap
	defer cases.Wait()
	for _, c := range answerCases {
		coturnResponse := c.relayd
		if c.coturn != "" {
			coturnResponse = c.coturn
			if !strings.Contains(string(manual), c.name) {
				t.Errorf("docs/relay.md does not explain %q", c.name)
			}
		}
		for name, side := range map[string]struct {
			client   *rawClient
			expected string
		}{"relayd": {udpClient(t, relayd), c.relayd}, "coturn": {udpClient(t, coturn), coturnResponse}} {
			cases.Go(func() {
				t.Run(c.name+"/"+name, func(t *testing.T) {
					client, timeout := side.client, 30*time.Second
					client.t = t
					if side.expected == "silence" {
						timeout = time.Second
					}
					client.writePacket(c.script(client))
					if got := client.summarizeResponse(client.readPacket(timeout)); got != side.expected {
						t.Errorf("got %q, expected %q", got, side.expected)
					}
				})
			})
		}
	}
}

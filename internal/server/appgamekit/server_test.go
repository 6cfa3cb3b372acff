package appgamekit

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
	"github.com/punchthrough-net/punchthrough/internal/server/quota"
	"github.com/punchthrough-net/punchthrough/pkg/natsim"
)

const (
	list = "\x05\x00\x00\x00+List"
	done = "\x0c\x00\x00\x00+SERVERSDONE"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// encodeMessage encodes strings and integers independently of the code under test.
func encodeMessage(fields ...any) string {
	var b []byte
	for _, field := range fields {
		switch field := field.(type) {
		case string:
			b = append(binary.LittleEndian.AppendUint32(b, uint32(len(field))), field...)
		case int:
			b = binary.LittleEndian.AppendUint32(b, uint32(field))
		}
	}
	return string(b)
}

type world struct {
	*natsim.Internet
	t        *testing.T
	exchange netip.AddrPort
}

func runScenario(t *testing.T, config Config, scenario func(w world)) {
	synctest.Test(t, func(t *testing.T) { runServer(t, config, scenario) })
}

func runServer(t *testing.T, config Config, scenario func(w world)) {
	internet := natsim.New(1)
	machine := internet.Home()
	conn := must(machine.ListenUDP(netip.AddrPortFrom(machine.Addr(), 18889)))
	served := make(chan error)
	go func() { served <- Serve(conn, config) }()
	defer func() {
		internet.Close()
		if err := <-served; err != nil {
			t.Error(err)
		}
	}()
	scenario(world{internet, t, conn.LocalAddr()})
}

// A port is a game's socket.
type port struct {
	w    world
	conn socket.Conn

	mu  sync.Mutex
	got []string
}

func (w world) openPort(machine *natsim.Host, number uint16) *port {
	p := &port{w: w, conn: must(machine.ListenUDP(netip.AddrPortFrom(machine.Addr(), number)))}
	go func() {
		for batch := socket.NewBatch(1, 2048); ; {
			if _, err := p.conn.Read(batch); err != nil {
				return
			}
			p.mu.Lock()
			p.got = append(p.got, string(batch[0].Data))
			p.mu.Unlock()
		}
	}()
	return p
}

func (w world) newPublicPort() *port { return w.openPort(w.Home(), 18889) }

func (p *port) sendTo(to netip.AddrPort, datagram string) {
	p.conn.Write([]socket.Packet{{Data: []byte(datagram), Remote: to}})
	time.Sleep(time.Millisecond) // one round trip
}

func (p *port) sendRequest(datagram string) { p.sendTo(p.w.exchange, datagram) }

func (p *port) takeReceived() (got []string) {
	synctest.Wait()
	p.mu.Lock()
	defer p.mu.Unlock()
	got, p.got = p.got, nil
	return got
}

func (p *port) expectReceived(expected ...string) {
	p.w.t.Helper()
	if got := p.takeReceived(); !slices.Equal(got, expected) {
		p.w.t.Fatalf("got %q, expected %q", got, expected)
	}
}

func (p *port) countHosts() int {
	p.sendRequest(list)
	return len(p.takeReceived()) - 1
}

// registerHosts registers count hosts with the longest names, each at its own address.
func (w world) registerHosts(count int) {
	for range count {
		w.newPublicPort().sendRequest(encodeMessage("+Server", strings.Repeat("n", 500), strings.Repeat("i", 500), 18890))
	}
}

func TestSampleClientsConnect(t *testing.T) {
	runScenario(t, Config{}, func(w world) {
		here, there := w.Home(natsim.PortRestricted), w.Home(natsim.PortRestricted)
		host, joiner := w.openPort(here, 18889), w.openPort(there, 18889)
		hostIP, joinerIP := here.Site().PublicAddr(), there.Site().PublicAddr()
		counted := func(addr netip.Addr) string { return encodeMessage(addr.String()) }

		joiner.sendRequest(list)
		joiner.expectReceived(done)
		host.sendRequest("\x07\x00\x00\x00+Server\x04\x00\x00\x00Cave\x0b\x00\x00\x00192.168.1.2\xca\x49\x00\x00")
		joiner.sendRequest(list)
		joiner.expectReceived("\x08\x00\x00\x00+SERVERS\x01\x00\x00\x00\x04\x00\x00\x00Cave\x0b\x00\x00\x00192.168.1.2\xca\x49\x00\x00"+
			counted(hostIP)+"\xc9\x49\x00\x00", done)
		joiner.sendRequest("\x07\x00\x00\x00+Client\x03\x00\x00\x00Two" + counted(hostIP) + "\xca\x49\x00\x00\x07\x00\x00\x00+Client\xca\x49\x00\x00")
		host.expectReceived("\x0e\x00\x00\x00+CLIENTCONNECT\x03\x00\x00\x00Two\x07\x00\x00\x00+Client\xca\x49\x00\x00" + counted(joinerIP) + "\xc9\x49\x00\x00")
		joiner.expectReceived()

		hostGame, joinerGame := w.openPort(here, 18890), w.openPort(there, 18890)
		hostGame.sendTo(netip.AddrPortFrom(joinerIP, 18890), encodeMessage("+HelloUDP"))
		joinerGame.sendTo(netip.AddrPortFrom(hostIP, 18890), encodeMessage("+UDPCHECK"))
		hostGame.expectReceived(encodeMessage("+UDPCHECK"))
	})
}

func TestHostIsNotifiedAtObservedPort(t *testing.T) {
	runScenario(t, Config{}, func(w world) {
		home, joiner := w.Home(natsim.Random), w.newPublicPort()
		host, ip := w.openPort(home, 18889), home.Site().PublicAddr().String()
		host.sendRequest(encodeMessage("+Server", "Cave", "192.168.1.2", 18890))
		joiner.sendRequest(encodeMessage("+Client", "Two", ip, 18891, "", 18890))
		joiner.sendRequest(encodeMessage("+Client", "Two", joiner.conn.LocalAddr().Addr().String(), 18890, "", 18890))
		host.expectReceived()
		joiner.expectReceived()
		joiner.sendRequest(encodeMessage("+Client", "Two", " "+ip+"\r\n", 18890, "", 18890))
		host.expectReceived(encodeMessage("+CLIENTCONNECT", "Two", "", 18890, joiner.conn.LocalAddr().Addr().String(), 18889))
	})
}

func TestHostLeaseIsRenewedAndExpires(t *testing.T) {
	runScenario(t, Config{}, func(w world) {
		host, requester := w.newPublicPort(), w.newPublicPort()
		for round := range 20 {
			host.sendRequest(encodeMessage("+Server", fmt.Sprint("round ", round), "", 18890))
			time.Sleep(lease - time.Second)
			requester.sendRequest(list)
			requester.expectReceived(encodeMessage("+SERVERS", 1, fmt.Sprint("round ", round), "", 18890, host.conn.LocalAddr().Addr().String(), 18889), done)
		}
		time.Sleep(time.Second)
		requester.sendRequest(list)
		requester.expectReceived(done)
	})
}

func TestHostListIsBounded(t *testing.T) {
	runScenario(t, Config{}, func(w world) {
		machine, requester := w.Home(), w.newPublicPort()
		for round := range uint16(2) { // the second round checks that expired hosts release their slots
			time.Sleep(lease)
			for number := range uint16(20) {
				w.openPort(machine, 1000+20*round+number).sendRequest(encodeMessage("+Server", "first", "", 18890))
			}
			if hosts := requester.countHosts(); hosts != maxHostsPerAddress {
				t.Fatalf("one address has %d hosts", hosts)
			}
		}
		w.registerHosts(2 * maxHosts)
		requester.sendRequest(list)
		if got := requester.takeReceived(); len(got) != maxHosts+1 || !strings.Contains(got[0], "first") {
			t.Fatalf("%d datagrams, starting with %q", len(got), got[0])
		}
	})
}

// sendFlood sends datagram from each port 20 times a second for 10 s.
func sendFlood(datagram string, from ...*port) {
	for range 200 {
		for _, p := range from {
			p.conn.Write([]socket.Packet{{Data: []byte(datagram), Remote: p.w.exchange}})
		}
		time.Sleep(50 * time.Millisecond)
	}
}

func (w world) newPublicPorts(count int) (ports []*port) {
	for range count {
		ports = append(ports, w.newPublicPort())
	}
	return ports
}

// countLists returns the number of complete lists that ports received, and their total size on the
// wire.
func countLists(ports ...*port) (lists, size int) {
	for _, p := range ports {
		for _, datagram := range p.takeReceived() {
			size += len(datagram) + 28
			if datagram == done {
				lists++
			}
		}
	}
	return lists, size
}

func expectJustBelow(t *testing.T, what string, got, expected int) {
	t.Helper()
	if got < expected*9/10 || got > expected {
		t.Errorf("%s: %d, expected just up to %d", what, got, expected)
	}
}

func TestListsAreBoundedByAddressAndNetwork(t *testing.T) {
	runScenario(t, Config{}, func(w world) {
		one := w.newPublicPort()
		sendFlood(list, one)
		lists, _ := countLists(one)
		expectJustBelow(t, "lists to one address", lists, listBurstPerAddress+10*listsPerAddress)

		time.Sleep(time.Minute)
		neighbours := w.newPublicPorts(20)
		sendFlood(list, neighbours...)
		lists, _ = countLists(neighbours...)
		expectJustBelow(t, "lists to one network", lists, listBurstPerNetwork+10*listsPerNetwork)
	})
}

func TestTotalListTrafficIsBoundedWithoutBlockingJoins(t *testing.T) {
	runScenario(t, Config{NoAddressLimits: true}, func(w world) {
		const wholeList = 22_000
		host, requesters := w.newPublicPort(), w.newPublicPorts(3)
		host.sendRequest(encodeMessage("+Server", "", "", 18890))
		w.registerHosts(maxHosts)
		sendFlood(list, requesters...)
		lists, size := countLists(requesters...)
		expectJustBelow(t, "bytes", size, 11*listBytes+wholeList)
		if size > lists*wholeList {
			t.Errorf("%d lists took %d bytes", lists, size)
		}
		requesters[0].sendRequest(encodeMessage("+Client", "", host.conn.LocalAddr().Addr().String(), 18890, "", 18890))
		if len(host.takeReceived()) != 1 {
			t.Error("the host was not told of the joiner")
		}
	})
}

func TestJoinsAreBoundedByJoinerAndHost(t *testing.T) {
	runScenario(t, Config{}, func(w world) {
		host := w.newPublicPort()
		join := encodeMessage("+Client", "", host.conn.LocalAddr().Addr().String(), 18890, "", 18890)
		host.sendRequest(encodeMessage("+Server", "", "", 18890))
		sendFlood(join, slices.Repeat(w.newPublicPorts(1), 5)...)
		expectJustBelow(t, "joins from one address", len(host.takeReceived()), joinBurstPerAddress+10*joinsPerAddress)
		time.Sleep(5 * time.Second)
		sendFlood(join, w.newPublicPorts(10)...)
		expectJustBelow(t, "joins to one host", len(host.takeReceived()), joinBurstPerHost+10*joinsPerHost)
	})
}

func TestMonthlyBudgetLimitsLists(t *testing.T) {
	const monthly = 1 << 20
	synctest.Test(t, func(t *testing.T) {
		allowance := must(quota.Open(quota.Config{Monthly: monthly}))
		defer allowance.Close()
		runServer(t, Config{NoAddressLimits: true, Quota: allowance}, func(w world) {
			requester := w.newPublicPort()
			w.registerHosts(maxHosts)
			sendFlood(list, requester)
			if lists, size := countLists(requester); lists == 0 || size > monthly {
				t.Errorf("%d lists of %d bytes in all", lists, size)
			}
		})
	})
}

func TestNamesAreSanitized(t *testing.T) {
	for sent, expected := range map[string]string{
		"Höhle 洞窟":                      "Höhle 洞窟",
		"a\x00b\x1b[2J\n\xff\u202e":     "a?b?[2J???",
		strings.Repeat("a", 63) + "é":   strings.Repeat("a", 63),
		strings.Repeat("\xff", maxName): strings.Repeat("?", maxName),
	} {
		if r, err := parseRequest([]byte(encodeMessage("+Server", sent, "", 1)), netip.AddrPort{}); err != nil || r.sender.name != expected {
			t.Errorf("%q became %q (%v), expected %q", sent, r.sender.name, err, expected)
		}
	}
}

func TestMalformedRequestGetsNoResponse(t *testing.T) {
	runScenario(t, Config{}, func(w world) {
		p, whole := w.newPublicPort(), encodeMessage("+Server", "Cave", "192.168.1.2", 18890)
		for size := range whole {
			p.sendRequest(whole[:size])
		}
		for _, datagram := range []string{
			done, encodeMessage("+list"), encodeMessage(-1, "+List"), encodeMessage("+Server", "", "", 65536), encodeMessage("+Server", "", "", -1),
			list + strings.Repeat("x", maxMessage),
		} {
			p.sendRequest(datagram)
		}
		p.expectReceived()
		p.sendRequest(list + "more")
		p.expectReceived(done)
	})
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(list))
	f.Add([]byte(encodeMessage("+Server", "Cave", "192.168.1.2", 18890)))
	f.Add([]byte(encodeMessage("+Client", "Two", "203.0.113.1", 18890, "+Client", 18890)))
	from := netip.MustParseAddrPort("198.51.100.1:18889")
	f.Fuzz(func(t *testing.T, datagram []byte) {
		r, err := parseRequest(datagram, from)
		if err != nil {
			return
		}
		p, shown := r.sender, r.sender.name+r.sender.localIP
		unprintable := func(r rune) bool { return !unicode.IsGraphic(r) }
		if len(p.name) > maxName || len(p.localIP) > maxLocalIP || !utf8.ValidString(shown) || strings.ContainsFunc(shown, unprintable) {
			t.Fatalf("would pass on %q and %q", p.name, p.localIP)
		}
		if !bytes.HasPrefix(datagram, []byte(encodeMessage(r.tag))) {
			t.Fatalf("read the tag %q", r.tag)
		}
		again, err := parseRequest(appendPlayer(appendString(nil, tagServer), p), from)
		if err != nil || again.sender != p {
			t.Fatalf("%+v came back as %+v (%v)", p, again.sender, err)
		}
	})
}

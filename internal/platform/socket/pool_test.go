package socket

import (
	"errors"
	"net"
	"net/netip"
	"strconv"
	"testing"
	"time"
)

var anyLoopbackPort = netip.MustParseAddrPort("127.0.0.1:0")

// otherMachine hides that it is the real one, and so gets the portable pool.
type otherMachine struct{ Network }

func openLoopback(t *testing.T) Conn {
	conn, err := System.ListenUDP(anyLoopbackPort)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	return conn
}

func TestPoolReceivesFromEveryPortInOrder(t *testing.T) {
	const ports, each = 100, 20
	type arrival struct {
		owner int
		text  string
	}
	for name, network := range map[string]Network{"system": System, "portable": otherMachine{System}} {
		t.Run(name, func(t *testing.T) {
			arrived := make(chan arrival, ports*each)
			pool, err := NewPool(network, 16, func() Receiver[int] {
				return func(packets []Packet, owners []int) {
					for i, packet := range packets {
						arrived <- arrival{owners[i], string(packet.Data)}
					}
				}
			})
			if err != nil {
				t.Fatal(err)
			}
			defer pool.Close()
			var port PacketWriter
			for owner := range ports {
				port, err = pool.Listen(anyLoopbackPort, owner)
				if err != nil {
					t.Fatal(err)
				}
				defer port.Close()
				for i := range each {
					if err := port.Write([]Packet{{Data: []byte(strconv.Itoa(owner*each + i)), Remote: port.LocalAddr()}}); err != nil {
						t.Fatal(err)
					}
				}
			}
			var received [ports]int
			for range ports * each {
				select {
				case a := <-arrived:
					if expected := strconv.Itoa(a.owner*each + received[a.owner]); a.text != expected {
						t.Fatalf("port %d received %q, expected %q", a.owner, a.text, expected)
					}
					received[a.owner]++
				case <-time.After(10 * time.Second):
					t.Fatalf("received only %v", received)
				}
			}
			port.Close()
			if err := port.Write([]Packet{{Remote: port.LocalAddr()}}); !errors.Is(err, net.ErrClosed) {
				t.Errorf("writing to a closed port: %v", err)
			}
		})
	}
}

func TestTwinSocketsShareSenders(t *testing.T) {
	conn := openLoopback(t)
	twin, err := OpenReusePortSocket(conn)
	if errors.Is(err, errors.ErrUnsupported) {
		t.Skip("needs Linux")
	}
	if err != nil {
		t.Fatal(err)
	}
	defer twin.Close()
	if _, err := System.ListenUDP(conn.LocalAddr()); err == nil {
		t.Error("another server could take the port too")
	}
	for range 64 {
		openLoopback(t).Write([]Packet{{Remote: conn.LocalAddr()}})
	}
	for _, c := range []Conn{conn, twin} {
		defer time.AfterFunc(10*time.Second, func() { c.Close() }).Stop()
		if _, err := c.Read(NewBatch(1, 1)); err != nil {
			t.Error("one socket received none of 64 senders")
		}
	}
}

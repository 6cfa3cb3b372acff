package relay

import (
	"bytes"
	"net/netip"
	"testing"
	"time"

	"github.com/pion/stun/v4"

	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
)

func FuzzXORAddress(f *testing.F) {
	f.Add([]byte{0, familyIPv4, 1, 2, 3, 4, 5, 6})
	f.Add(append([]byte{0, familyIPv6}, make([]byte, 18)...))
	f.Fuzz(func(t *testing.T, value []byte) {
		m := stun.MustBuild(stun.TransactionID, sendIndication)
		address, ok := parseXORAddress(value, m.TransactionID)
		if !ok {
			return
		}
		m.Add(stun.AttrXORPeerAddress, append([]byte{0}, value[1:]...)) // the first byte is reserved
		assertEqual(t, "pion's reading", decodeAddress(m, stun.AttrXORPeerAddress), address)
		again, _ := parseXORAddress(appendXORAddress(nil, 0, address, m.TransactionID)[4:], m.TransactionID)
		assertEqual(t, "round trip", again, address)
	})
}

// For any packet from a client, the data plane sends at most one packet, which is valid.
func FuzzDataPlane(f *testing.F) {
	var conn recordingConn
	r := newIdleReader(f, &conn)
	a, b := addPair(f, r, 0)
	f.Add(buildChannelData(firstChannel, "hello"))
	f.Add(buildSendIndication(b.relayed, "hello"))
	f.Add(stun.MustBuild(stun.TransactionID, stun.BindingRequest, rawAttribute(0x7777), stun.Fingerprint).Raw)
	f.Fuzz(func(t *testing.T, packet []byte) {
		conn = recordingConn{}
		r.handleBatch([]socket.Packet{a.client.newPacket(bytes.Clone(packet))})
		if conn.packets > 1 || conn.packets == 1 && !decodeMessage(new(stun.Message), conn.last.Data) {
			t.Fatalf("sent %d packets, the last %x", conn.packets, conn.last.Data)
		}
	})
}

// A signed request with any attributes gets a response and leaks nothing.
func FuzzSignedRequest(f *testing.F) {
	methods := []stun.Method{stun.MethodAllocate, stun.MethodRefresh, stun.MethodCreatePermission, stun.MethodChannelBind}
	for i := range methods {
		f.Add(uint8(i), stun.MustBuild(overUDP, lifetimeAttribute(5), channelAttribute(firstChannel), rawAttribute(stun.AttrEvenPort, reserveNext),
			peerAddress(netip.MustParseAddrPort("1.2.3.4:5"))).Raw[stunHeaderSize:])
	}
	f.Fuzz(func(t *testing.T, choice uint8, attributes []byte) {
		m := stun.Message{Raw: append(appendHeader(nil, stun.BindingRequest, transactionID{}), attributes...)}
		setLength(m.Raw)
		if len(attributes) > 1000 || m.Decode() != nil {
			return
		}
		var setters []stun.Setter
		for _, attribute := range m.Attributes {
			if !isAuthAttribute(attribute.Type) {
				setters = append(setters, attribute)
			}
		}
		runSimulation(t, Config{}, func(w *testEnv) {
			client, method := w.dialUDP(), methods[int(choice)%len(methods)]
			if method != stun.MethodAllocate {
				client.mustAllocate()
			}
			if _, code := client.sendRequest(method, setters...); code == codeNoResponse {
				w.Fatal("no answer")
			}
			time.Sleep(allocationLifetime + time.Second)
			w.expectIdleAndEmpty()
		})
	})
}

package relay

import (
	"flag"
	"net/netip"
	"os"
	"runtime"
	"strconv"
	"testing"
	"time"

	"github.com/pion/stun/v4"

	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
)

var allocations = flag.Int("allocations", 4000, "how many TestChurnLeaksNothing makes")

// A fakeTransport is a socket with any number of clients and no network.
type fakeTransport struct {
	socket.Conn
	responses chan *stun.Message
}

func (s fakeTransport) Write(batch []socket.Packet) error {
	response := new(stun.Message)
	err := stun.Decode(batch[0].Data, response)
	s.responses <- response
	return err
}

type footprint struct{ heap, goroutines, descriptors int }

func measureFootprint() footprint {
	runtime.GC()
	runtime.GC() // empties pools
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	descriptors, _ := os.ReadDir("/proc/self/fd") // none are counted on other systems
	return footprint{int(memory.HeapAlloc), runtime.NumGoroutine(), len(descriptors)}
}

// Time and sockets are real here, so clients that never release request a lifetime of one second.
func TestChurnLeaksNothing(t *testing.T) {
	total := *allocations
	const batchSize, maxLive = 250, 1500 // maxLive allocations exist at once, within one batch
	loopback := netip.MustParseAddr("127.0.0.1")
	server := must(New(Config{Network: socket.System, Secret: secret, PublicIP: loopback, MaxPerIP: DefaultMaxPerIP, Quota: openBudget(t, 1e9)}))
	defer server.Close()
	conn := fakeTransport{responses: make(chan *stun.Message, 1)}
	r := server.newReader(newClientTransport(conn), conn, nil, server.control)
	defer server.table.closeTransport(r.transport)

	runClient := func(i int) {
		at := clientAddress{netip.AddrPortFrom(netip.AddrFrom4([4]byte{10, byte(i >> 16), byte(i >> 8), byte(i)}), 1), loopback}
		p := &testClient{nonce: server.control.auth.computeNonce(time.Now(), at.remote.Addr())}
		p.asPlayer(strconv.Itoa(i))
		if i%3 == 0 {
			p.asOperator(strconv.Itoa(i))
		}
		sendRequest := func(method stun.Method, attributes ...stun.Setter) *stun.Message {
			r.handleBatch([]socket.Packet{at.newPacket(p.buildRequest(method, attributes...).Raw)})
			response := <-conn.responses
			assertEqual(t, "answer", response.Type.Class, stun.ClassSuccessResponse)
			return response
		}
		relayed := decodeAddress(sendRequest(stun.MethodAllocate, overUDP), stun.AttrXORRelayedAddress)
		sendRequest(stun.MethodChannelBind, channelAttribute(firstChannel), peerAddress(relayed))
		sendRequest(stun.MethodRefresh, lifetimeAttribute(uint32(i%2)))
	}
	before := measureFootprint()
	for i := range total {
		runClient(i)
		if i%batchSize == 0 {
			for live := server.table.listAllocations(); len(live) > maxLive; live = server.table.listAllocations() {
				<-live[0].ended
			}
		}
	}
	for _, a := range server.table.listAllocations() {
		<-a.ended
	}
	after := measureFootprint()
	for deadline := time.Now().Add(10 * time.Second); after.goroutines > before.goroutines && time.Now().Before(deadline); {
		after = measureFootprint() // pion is still cleaning up.
	}
	t.Logf("%d allocations: before %+v, after %+v", total, before, after)
	// Maps and the runtime keep room for the most that ever lived at once.
	const heapAllowance = (maxLive + batchSize) * 1536
	if after.goroutines > before.goroutines || after.descriptors > before.descriptors || after.heap > before.heap+heapAllowance {
		t.Error("goroutines, descriptors or heap exceed the baseline")
	}
	(&testEnv{T: t, server: server}).expectTableEmpty()
}

package signaling

import (
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// A testQueue identifies each client by its port.
type testQueue struct {
	admissionQueue
	now time.Time
}

func (q *testQueue) enqueueClient(port int, id wire.LinkID, flags wire.HelloFlags) (position int) {
	from := fiveTuple{remote: netip.AddrPortFrom(netip.AddrFrom4([4]byte{192, 0, 2, byte(port >> 16)}), uint16(port))}
	position, _ = q.enqueueHello(q.now, from, id, wire.HelloWithCookie{Flags: flags, Hello: make([]byte, wire.ServerHelloSize)})
	return position
}

func (q *testQueue) popLinkIDs(maxCount int) (ids []wire.LinkID) {
	for range maxCount {
		if next, ok := q.popHello(q.now, priorityNew); ok {
			ids = append(ids, next.id)
		}
	}
	return ids
}

func expectEqual[T comparable](t *testing.T, actual []T, expected ...T) {
	t.Helper()
	if !slices.Equal(actual, expected) {
		t.Errorf("got %v; expected %v", actual, expected)
	}
}

func TestClientKeepsQueuePositionWhenItReplacesItsHello(t *testing.T) {
	q := testQueue{now: time.Now()}
	expectEqual(t, []int{q.enqueueClient(1, 1, 0), q.enqueueClient(2, 2, 0), q.enqueueClient(3, 3, 0), q.enqueueClient(2, 20, 0)}, 1, 2, 3, 2)
	expectEqual(t, []int{q.enqueueClient(4, 4, wire.HelloReturning), q.enqueueClient(5, 5, wire.HelloPlaying), q.enqueueClient(2, 20, 0)}, 1, 1, 4)
	expectEqual(t, q.popLinkIDs(9), 5, 4, 1, 20, 3)
}

func TestClientThatMissesItsReplyReturnsToTheFrontOnce(t *testing.T) {
	q := testQueue{now: time.Now()}
	for port := range 3 {
		q.enqueueClient(port, wire.LinkID(port), 0)
	}
	for _, expected := range []int{1, 3} {
		expectEqual(t, q.popLinkIDs(1), 0)
		expectEqual(t, []int{q.enqueueClient(0, 0, 0)}, expected)
	}
}

func TestAdmissionQueueIsBoundedAndSkipsClientsThatLeft(t *testing.T) {
	q, count := testQueue{now: time.Now()}, 0
	for count < 100_000 && q.enqueueClient(count, 1, 0) != 0 {
		count++
	}
	if count < 40_000 || count > 50_000 || q.enqueueClient(count, 2, wire.HelloReturning) != 1 {
		t.Fatalf("the queue took %d new clients; expected about 45,000, and then a returning one", count)
	}
	q.now = q.now.Add(maxQueueBackoff + queueEntryTTL)
	q.enqueueClient(7, 7, 0)
	expectEqual(t, q.popLinkIDs(9), 7)
	q.removeExpired(q.now.Add(time.Minute))
	expectEqual(t, []int{q.countClients(), q.byteCount, len(q.byPath)}, 0, 0, 0)
}

func TestClientsThatClaimPriorityDoNotStarveOthers(t *testing.T) {
	for _, flags := range []wire.HelloFlags{0, wire.HelloReturning, wire.HelloPlaying} {
		q := testQueue{now: time.Now()}
		q.enqueueClient(0, 1, flags)
		var ids []wire.LinkID
		for port := 1; port <= 16; port++ {
			q.enqueueClient(port, 2, wire.HelloInterrupted)
			ids = append(ids, q.popLinkIDs(1)...)
		}
		if index := slices.Index(ids, 1); index != 15 {
			t.Errorf("the client with flags %d was admitted at index %d; expected 15", flags, index)
		}
	}
}

package redis

import (
	"errors"
	"fmt"
	"testing"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/internal/store"
)

func codeOf(i int) wire.Code { return wire.Code([]byte(fmt.Sprintf("%08d", i))) }

func TestQueueStaysBoundedDuringLongOutage(t *testing.T) {
	q, stored, live := newQueue(), codeOf(0), codeOf(1)
	q.enqueueWrite(command{opcode: opRelease, code: stored, record: "last"})
	for i := 2; i < 5*maxWaiting; i++ {
		q.enqueueWrite(command{opcode: opPut, code: live, record: record(fmt.Sprint(i))})
		q.enqueueWrite(command{opcode: opPut, code: codeOf(i), record: "brief"})
		q.enqueueWrite(command{opcode: opRelease, code: codeOf(i), record: "brief"})
		q.pruneReleases(func(code wire.Code) bool { return code == stored })
	}
	if first := q.peekBatch(2); len(q.byCode) > maxWaiting+2 || first[0].code != stored || first[1].record != record(fmt.Sprint(5*maxWaiting-1)) {
		t.Errorf("%d codes are queued, first %+v and %+v", len(q.byCode), first[0], first[1])
	}
}

func TestCallsBeyondMaxWaitingAreRejected(t *testing.T) {
	q, rejected := newQueue(), 0
	for range maxWaiting + 3 {
		q.enqueueCall(command{opcode: opSync}, func(r result) {
			if errors.Is(r.err, store.ErrUnavailable) {
				rejected++
			}
		})
	}
	q.failRejectedCalls()
	if rejected != 3 {
		t.Errorf("%d were refused", rejected)
	}
}

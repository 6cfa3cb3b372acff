package lobbies

import (
	"slices"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// maxLoggedRemovals covers every member of the largest session.
const maxLoggedRemovals = 256

// A removalLog remembers why the latest members of a lobby were removed, for
// members that had no link to the server at the time. The zero value is empty.
type removalLog []removal

// A removal omits the status's text, so that a full log fits in one update beside the largest state.
type removal struct {
	revision wire.Revision
	member   wire.MemberID
	code     wire.StatusCode
}

// recordRemovals adds the members that revision removes, and discards the oldest entries over the limit.
func (l *removalLog) recordRemovals(revision wire.Revision, reasons map[wire.MemberID]wire.Status) {
	for member, reason := range reasons {
		*l = append(*l, removal{revision, member, reason.Code})
	}
	*l = slices.Delete(*l, 0, max(len(*l)-maxLoggedRemovals, 0))
}

// findReasonsAfter returns the reason for each removal that is later than revision.
func (l *removalLog) findReasonsAfter(revision wire.Revision) map[wire.MemberID]wire.Status {
	reasons := map[wire.MemberID]wire.Status{}
	for _, r := range *l {
		if r.revision > revision {
			reasons[r.member] = wire.Status{Code: r.code}
		}
	}
	return reasons
}

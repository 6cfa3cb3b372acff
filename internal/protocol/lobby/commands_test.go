package lobby

import (
	"testing"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

func TestOnlyTheHostMaySendHostCommands(t *testing.T) {
	for number := range 256 {
		opcode := wire.Opcode(number)
		s, _ := newForkedCopies()
		statusCode := s.ApplyCommand(10, 2, wire.Command{Opcode: opcode, Member: 2}).Code
		isHostOnly := opcode >= wire.OpSetName && opcode <= wire.OpTransferOwnership
		isUnknown := !isHostOnly && opcode > wire.OpVote
		if (statusCode == wire.StatusNotHost) != isHostOnly || (statusCode == wire.StatusInvalid) != isUnknown {
			t.Errorf("opcode %d from a member has status code %d", opcode, statusCode)
		}
	}
}

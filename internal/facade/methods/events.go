package methods

import (
	"github.com/punchthrough-net/punchthrough/internal/facade"
	"github.com/punchthrough-net/punchthrough/pkg/session"
)

// EncodeEvent returns e with its type, its source and the fields of that type. It copies the data.
func EncodeEvent(e *facade.Event) Object {
	object := encodeEventFields(e)
	object["type"], object["source"] = e.Type.String(), uint32(e.Source)
	if e.Error != 0 {
		object["error"] = encodeCodedError(e.Error, e.Text)
	}
	return object
}

func encodeEventFields(e *facade.Event) Object {
	switch e.Type {
	case facade.EventEnded:
		return Object{"retry_after_ms": e.Value}
	case facade.EventMessage:
		return Object{
			"data": copyData(e.Data), "channel": e.Channel, "member": e.Member,
			"to_host": e.Flags&facade.FlagToHost != 0, "from_host": e.Flags&facade.FlagFromHost != 0,
		}
	case facade.EventHosting:
		return Object{"code": e.Text}
	case facade.EventConnected:
		return Object{"key": e.Text, "listener": uint32(e.Other), "local_port": e.Value}
	case facade.EventPath:
		return Object{"path": pathNames[e.Value], "reason": e.Text}
	case facade.EventKnock:
		return Object{"key": e.Text}
	case facade.EventListening:
		return Object{"address": e.Text}
	case facade.EventWarning:
		return Object{"text": e.Text, "member": e.Member}
	case facade.EventJoined:
		return Object{"member": e.Member, "code": e.Text}
	case facade.EventMemberChanged:
		return Object{"member": e.Member, "info": EncodeMember(e.Detail.(session.Member)), "restarted": e.Flags&facade.FlagRestarted != 0}
	case facade.EventMemberJoined, facade.EventMemberLeft:
		return Object{"member": e.Member, "info": EncodeMember(e.Detail.(session.Member))}
	case facade.EventHostChanged:
		return Object{"member": e.Member, "epoch": e.Value, "data": copyData(e.Data)}
	case facade.EventSnapshot:
		return Object{"data": copyData(e.Data)}
	case facade.EventOwnerChanged, facade.EventMessagesLost, facade.EventMessagesUndelivered, facade.EventJoinServer, facade.EventGameSilent, facade.EventGameAnswering:
		return Object{"member": e.Member}
	case facade.EventStarted:
		return Object{"round": e.Round, "clock_us": e.Value}
	case facade.EventAllLoaded:
		return Object{"late": EncodeList(e.Detail.(session.AllLoaded).Late, encodeMemberID)}
	case facade.EventDecided:
		return Object{"round": e.Round, "outcome": e.Text, "disputed": e.Flags&facade.FlagDisputed != 0}
	case facade.EventPartyMoved:
		return Object{"session": uint32(e.Other)}
	case facade.EventFound:
		return Object{"total": e.Value}
	case facade.EventStartServer:
		return Object{"port": e.Value, "data": copyData(e.Data)}
	case facade.EventFileOffered:
		return Object{"transfer": e.Transfer, "member": e.Member, "name": e.Text, "total": e.Total}
	case facade.EventTransferProgress:
		return Object{"transfer": e.Transfer, "member": e.Member, "bytes": e.Value, "total": e.Total}
	case facade.EventTransferEnded:
		return Object{"transfer": e.Transfer, "member": e.Member, "remaining": e.Remaining}
	default:
		return Object{}
	}
}

// copyData returns a copy of data that is never nil.
func copyData(data []byte) []byte { return append([]byte{}, data...) }

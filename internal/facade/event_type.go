package facade

// An EventType is a PUNCH_EVENT_ constant of punch.h, which documents each.
type EventType int32

// The types of events.
const (
	EventEnded               EventType = 1
	EventMessage             EventType = 2
	EventHosting             EventType = 10
	EventConnected           EventType = 11
	EventPath                EventType = 12
	EventKnock               EventType = 13
	EventListening           EventType = 14
	EventGameSilent          EventType = 20
	EventGameAnswering       EventType = 21
	EventWarning             EventType = 22
	EventPortsChanged        EventType = 23
	EventJoined              EventType = 30
	EventMemberJoined        EventType = 31
	EventMemberChanged       EventType = 32
	EventMemberLeft          EventType = 33
	EventSettingsChanged     EventType = 34
	EventHostChanged         EventType = 35
	EventSnapshot            EventType = 36
	EventMessagesLost        EventType = 37
	EventStarted             EventType = 38
	EventAllLoaded           EventType = 39
	EventBackInLobby         EventType = 40
	EventDecided             EventType = 41
	EventPartyMoved          EventType = 42
	EventRejected            EventType = 43
	EventReconnecting        EventType = 44
	EventReconnected         EventType = 45
	EventMessagesUndelivered EventType = 46
	EventOwnerChanged        EventType = 47
	EventFound               EventType = 50
	EventStartServer         EventType = 60
	EventJoinServer          EventType = 61
	EventDisconnected        EventType = 62
	EventFileOffered         EventType = 70
	EventTransferProgress    EventType = 71
	EventTransferEnded       EventType = 72
)

var eventNames = map[EventType]string{
	EventEnded:               "ended",
	EventMessage:             "message",
	EventHosting:             "hosting",
	EventConnected:           "connected",
	EventPath:                "path",
	EventKnock:               "knock",
	EventListening:           "listening",
	EventGameSilent:          "game_silent",
	EventGameAnswering:       "game_answering",
	EventWarning:             "warning",
	EventPortsChanged:        "ports_changed",
	EventJoined:              "joined",
	EventMemberJoined:        "member_joined",
	EventMemberChanged:       "member_changed",
	EventMemberLeft:          "member_left",
	EventSettingsChanged:     "settings_changed",
	EventHostChanged:         "host_changed",
	EventSnapshot:            "snapshot",
	EventMessagesLost:        "messages_lost",
	EventStarted:             "started",
	EventAllLoaded:           "all_loaded",
	EventBackInLobby:         "back_in_lobby",
	EventDecided:             "decided",
	EventPartyMoved:          "party_moved",
	EventRejected:            "rejected",
	EventReconnecting:        "reconnecting",
	EventReconnected:         "reconnected",
	EventMessagesUndelivered: "messages_undelivered",
	EventOwnerChanged:        "owner_changed",
	EventFound:               "found",
	EventStartServer:         "start_server",
	EventJoinServer:          "join_server",
	EventDisconnected:        "disconnected",
	EventFileOffered:         "file_offered",
	EventTransferProgress:    "transfer_progress",
	EventTransferEnded:       "transfer_ended",
}

// String returns the name of the constant in lower case and without its prefix, such as "member_joined". It is
// empty for an unknown type.
func (t EventType) String() string { return eventNames[t] }

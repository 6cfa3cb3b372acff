package wire

import "time"

// Limits that both ends of a link to the server enforce.
const (
	// MaxControlMessage is the largest message to or from the server, in bytes. It fits the records of a full
	// lobby, which a member uploads after a server restart.
	MaxControlMessage = 320 << 10
	// MaxToken is the longest token, in bytes.
	MaxToken = 8 << 10
	// MaxLabel is the longest game name or game version, in bytes.
	MaxLabel = 64
	// MaxReason is the longest reason for a rejection, in bytes.
	MaxReason = 256

	// ForwardBurst, in bytes, and ForwardRate, in bytes per second, limit what the server forwards from one
	// peer to another. They suffice to start a game or to bridge a path failure, but not to play.
	ForwardBurst = 128 << 10
	ForwardRate  = 2 << 10

	// MaxHeartbeatInterval is the longest heartbeat interval. Few NATs expire a mapping sooner.
	MaxHeartbeatInterval = 15 * time.Second
)

// A ClientMessage is a message from a client to the server. One field is set.
type ClientMessage struct {
	Register     *RegisterRequest    `cbor:"1,keyasint,omitzero"`
	Unregister   *UnregisterRequest  `cbor:"2,keyasint,omitzero"`
	Join         *JoinRequest        `cbor:"3,keyasint,omitzero"`
	JoinResponse *JoinResponse       `cbor:"4,keyasint,omitzero"`
	RestorePair  *RestorePairRequest `cbor:"5,keyasint,omitzero"`
	ReleasePair  *ReleasePairRequest `cbor:"6,keyasint,omitzero"`
	// RelayRequest requests relay credentials. The relayed traffic is accounted to this game.
	RelayRequest  *Game                 `cbor:"7,keyasint,omitzero"`
	JoinSession   *JoinSessionRequest   `cbor:"8,keyasint,omitzero"`
	ResumeSession *ResumeSessionRequest `cbor:"9,keyasint,omitzero"`
	Command       *Command              `cbor:"10,keyasint,omitzero"`
	Connect       *ConnectRequest       `cbor:"11,keyasint,omitzero"`
	HealthReport  *HealthReport         `cbor:"12,keyasint,omitzero"`
	Search        *SearchRequest        `cbor:"13,keyasint,omitzero"`
	// Token is a JWT from the game's backend. It must precede every request that needs it.
	Token string `cbor:"14,keyasint,omitzero"`
	// LandmarkRequest requests a [LandmarkList] from a server that has ServerParameters.HasLandmarks.
	LandmarkRequest bool `cbor:"20,keyasint,omitzero"`
}

// Handle returns the handle of the session that r concerns, or zero.
func (r ClientMessage) Handle() SessionHandle {
	switch {
	case r.JoinSession != nil:
		return r.JoinSession.Handle
	case r.ResumeSession != nil:
		return r.ResumeSession.Handle
	case r.Command != nil:
		return r.Command.Handle
	case r.Connect != nil:
		return r.Connect.Handle
	case r.HealthReport != nil:
		return r.HealthReport.Handle
	}
	return 0
}

// A ServerMessage is a message from the server to a client. One field is set.
type ServerMessage struct {
	RegisterResponse *RegisterResponse `cbor:"1,keyasint,omitzero"`
	PeerInfo         *PeerInfo         `cbor:"2,keyasint,omitzero"`
	JoinResponse     *JoinResponse     `cbor:"3,keyasint,omitzero"`
	Relays           []RelayGrant      `cbor:"4,keyasint,omitzero"`
	SessionUpdate    *SessionUpdate    `cbor:"5,keyasint,omitzero"`
	SessionExit      *SessionExit      `cbor:"6,keyasint,omitzero"`
	CommandResult    *CommandResult    `cbor:"7,keyasint,omitzero"`
	// ReportRequest requests a [HealthReport] for the session with this handle.
	ReportRequest  SessionHandle   `cbor:"8,keyasint,omitzero"`
	SearchResponse *SearchResponse `cbor:"9,keyasint,omitzero"`
	// NodeURL is the URL of this cluster node. A node sends it first on each link.
	NodeURL   string        `cbor:"10,keyasint,omitzero"`
	Landmarks *LandmarkList `cbor:"20,keyasint,omitzero"`
}

// A Game is the namespace that separates one program's sessions from another's.
type Game struct {
	Name    string `cbor:"1,keyasint,omitzero"`
	Version string `cbor:"2,keyasint,omitzero"`
}

// TunnelGame is the name of the game that the punch command's tunnels belong to.
const TunnelGame = "punch tunnel"

// A ListenerID is a client's own identifier for one of its registrations.
type ListenerID uint32

// RegisterRequest registers a session, or with a Ticket renews or restores one.
type RegisterRequest struct {
	ID   ListenerID `cbor:"1,keyasint"`
	Game Game       `cbor:"2,keyasint,omitzero"`
	// Hidden omits the addresses of both peers from every [PeerInfo].
	Hidden bool   `cbor:"3,keyasint,omitzero"`
	Ticket []byte `cbor:"4,keyasint,omitzero"`
	// Name, if not empty, makes the session publicly listed with its Properties.
	Name       string     `cbor:"5,keyasint,omitzero"`
	Properties Properties `cbor:"6,keyasint,omitempty"`
	Password   Password   `cbor:"7,keyasint,omitzero"`
	// MaxPlayers is the number of slots for joiners. Zero means no limit.
	MaxPlayers int `cbor:"8,keyasint,omitzero"`
	// StableCode requests the code that is derived from the host's key, Game and Name.
	StableCode bool `cbor:"9,keyasint,omitzero"`
	// Created is the creation time that [RegisterResponse] returned.
	Created int64 `cbor:"10,keyasint,omitzero"`
	// SlotCount is set by a dedicated server, whose players may also join by address. The listing then shows it as
	// the capacity, and the next field as the player count.
	SlotCount         int `cbor:"11,keyasint,omitzero"`
	OccupiedSlotCount int `cbor:"12,keyasint,omitzero"`
	// RTTs is for the listing.
	RTTs RTTVector `cbor:"20,keyasint,omitempty"`
}

// RegisterResponse is the response to [RegisterRequest]: a Code and its Ticket, or a nonzero status code. The server may also
// send a status code later, to end the registration.
type RegisterResponse struct {
	ID         ListenerID `cbor:"1,keyasint"`
	Code       Code       `cbor:"2,keyasint,omitzero"`
	Ticket     []byte     `cbor:"3,keyasint,omitzero"`
	StatusCode StatusCode `cbor:"4,keyasint,omitzero"`
	// Created is when the session was first registered, in Unix milliseconds.
	Created int64  `cbor:"5,keyasint,omitzero"`
	Detail  string `cbor:"6,keyasint,omitzero"`
}

// UnregisterRequest ends a registration.
type UnregisterRequest struct {
	ID ListenerID `cbor:"1,keyasint"`
}

// JoinRequest requests a pair with the host of Code.
type JoinRequest struct {
	Link   LinkID `cbor:"1,keyasint"`
	Code   Code   `cbor:"2,keyasint"`
	Game   Game   `cbor:"3,keyasint,omitzero"`
	Hidden bool   `cbor:"4,keyasint,omitzero"`
	// Hello starts the handshake with the host.
	Hello    []byte   `cbor:"5,keyasint"`
	Password Password `cbor:"6,keyasint,omitzero"`
}

// A PeerInfo gives one side of a pair the key and address of the other. It is sent at a join, when
// the pair is restored, and whenever the other side's address changes.
type PeerInfo struct {
	Link LinkID `cbor:"1,keyasint"`
	Peer Key    `cbor:"2,keyasint"`
	// ReflexiveAddr is the peer's server-reflexive address. Its port is zero if the peer has no UDP, and it is
	// absent if either side is hidden.
	ReflexiveAddr Addr `cbor:"3,keyasint,omitzero"`
	// DelayMillis is the delay after which both sides send their hole-punch packets simultaneously.
	DelayMillis uint16 `cbor:"4,keyasint,omitzero"`
	// ListenerID is the registration being joined. It and Hello are set only for the host, at a join.
	ListenerID ListenerID `cbor:"5,keyasint,omitzero"`
	Hello      []byte     `cbor:"6,keyasint,omitzero"`
	// Handle and Member replace the registration in a pair between members of a lobby.
	Handle SessionHandle `cbor:"7,keyasint,omitzero"`
	Member MemberID      `cbor:"8,keyasint,omitzero"`
	// Subject is the subject of the peer's token.
	Subject string `cbor:"9,keyasint,omitzero"`
}

// A JoinResponse is the response to a [JoinRequest]: the host's handshake Reply, or a nonzero status code.
type JoinResponse struct {
	Link       LinkID     `cbor:"1,keyasint"`
	Reply      []byte     `cbor:"2,keyasint,omitzero"`
	StatusCode StatusCode `cbor:"3,keyasint,omitzero"`
	// Detail is the host's reason for [StatusRefused], or its game version for [StatusGameVersionMismatch].
	Detail string `cbor:"4,keyasint,omitzero"`
	// DelayMillis is how long the sender held the Reply back, which is no part of the round-trip time.
	DelayMillis uint16 `cbor:"5,keyasint,omitzero"`
}

// A StatusCode says why a request failed or a membership ended. Zero means success.
type StatusCode uint8

// The values of [StatusCode].
const (
	StatusUnknownCode         StatusCode = 1 + iota
	StatusGameVersionMismatch            // the host runs another version of the game
	StatusRefused                        // the host refused the joiner
	StatusRateLimited                    // too many attempts from this client or address
	StatusServerFull                     // a limit on links, sessions or pairs is reached
	StatusRestoring                      // the server has just restarted and the host may still reconnect, or its store has the fault in the detail: retry
	StatusInvalid                        // the request exceeds a limit or is not valid
	StatusWrongPassword                  // the password is wrong or missing
	StatusBanned
	StatusSessionFull
	StatusInProgress // the round does not accept late joiners
	StatusNotHost
	StatusNotAllowed // the lobby's rules forbid it in the current state
	StatusLeft
	StatusKicked
	StatusExpired  // the hold on the member's slot has expired
	StatusReplaced // the same key has joined from elsewhere
	StatusEnded
	StatusRecordsRequired  // resume again, with the records
	StatusRedirect         // repeat the request at the node whose URL is the detail
	StatusInvalidToken     // the token is missing, expired or not accepted
	StatusBannedByOperator // the operator has banned the player, game or session
	StatusOutdated         // the operator serves only later versions of the game
	StatusQuotaSpent       // the server's traffic quota refuses a search; the detail says why
)

// RestorePairRequest restores a pair on a new link to the server. It takes effect once both
// sides have named each other.
type RestorePairRequest struct {
	Link   LinkID `cbor:"1,keyasint"`
	Peer   Key    `cbor:"2,keyasint"`
	IsHost bool   `cbor:"3,keyasint,omitzero"`
	Hidden bool   `cbor:"4,keyasint,omitzero"`
	// ListenerID is the host's registration in which the peer occupies a slot.
	ListenerID ListenerID `cbor:"5,keyasint,omitzero"`
	// InLobby is true if both sides connect to the node that holds their lobby.
	InLobby bool `cbor:"6,keyasint,omitzero"`
}

// ReleasePairRequest tells the server that the sender no longer needs a pair.
type ReleasePairRequest struct {
	Link LinkID `cbor:"1,keyasint"`
	// SlotOnly releases the joiner's slot, but keeps the pair so that its last packets are forwarded.
	SlotOnly bool `cbor:"2,keyasint,omitzero"`
}

// A ServerControlDatagram is a control datagram on a link to a server. One field is set.
type ServerControlDatagram struct {
	Heartbeat    *Heartbeat    `cbor:"1,keyasint,omitzero"`
	HeartbeatAck *HeartbeatAck `cbor:"2,keyasint,omitzero"`
	// Challenge is the response to a heartbeat from an unvalidated address.
	Challenge *Cookie `cbor:"3,keyasint,omitzero"`
}

// A Cookie validates an address: a client that echoes it has received a packet there.
type Cookie [8]byte

// A Heartbeat renews a client's lease.
type Heartbeat struct {
	// Cookie echoes a challenge. It is encoded even when zero, so that a challenge is never longer than the
	// heartbeat that causes it.
	Cookie Cookie `cbor:"1,keyasint"`
	// RequestAck requests a [HeartbeatAck].
	RequestAck bool `cbor:"2,keyasint,omitzero"`
	// ChangePort requests a [HeartbeatAck] from the server's second port, which tests the NAT's filtering behaviour.
	ChangePort bool `cbor:"3,keyasint,omitzero"`
	// JoinOutcome is piggybacked, so that it costs no extra packet.
	JoinOutcome *JoinOutcome `cbor:"4,keyasint,omitzero"`
	RelayReport *RelayReport `cbor:"12,keyasint,omitzero"`
}

// A JoinOutcome is the result of a join, for the operator's metrics.
type JoinOutcome struct {
	Link LinkID `cbor:"1,keyasint"`
	// NAT is the mapping behaviour of the joiner's NAT, or zero if unknown.
	NAT    Mapping `cbor:"2,keyasint,omitzero"`
	Direct bool    `cbor:"3,keyasint,omitzero"`
	// DurationMillis is the time from the start of the join until the game could send.
	DurationMillis uint32 `cbor:"4,keyasint,omitzero"`
}

// HeartbeatAck is the server's response to a [Heartbeat] or to a new link.
type HeartbeatAck struct {
	// ReflexiveAddr is the client's server-reflexive address. Its port is zero on a stream.
	ReflexiveAddr Addr `cbor:"1,keyasint"`
	// HeartbeatMillis is the heartbeat interval that the server assigns.
	HeartbeatMillis uint32 `cbor:"2,keyasint"`
	// HeartbeatsUntilAck is how many heartbeats the client sends before the next that requests a response.
	HeartbeatsUntilAck uint16 `cbor:"3,keyasint,omitzero"`
}

// A Ticket lets its owner reclaim a code after the server has lost its state. It is opaque to clients.
type Ticket struct {
	Format  uint8    `cbor:"1,keyasint"`
	Code    Code     `cbor:"2,keyasint"`
	Expires int64    `cbor:"3,keyasint"`
	MAC     [16]byte `cbor:"4,keyasint"`
}

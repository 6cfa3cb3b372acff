package wire

// A SearchRequest requests one page of public sessions.
type SearchRequest struct {
	ID    uint32 `cbor:"1,keyasint"`
	Game  Game   `cbor:"2,keyasint,omitzero"`
	Query Query  `cbor:"3,keyasint,omitzero"`
	// Held is [DigestListings] of the page that the client already has.
	Held []byte `cbor:"4,keyasint,omitempty"`
}

// A Query filters and sorts sessions.
type Query struct {
	// Name must be a substring of the session's name, ignoring case.
	Name    string   `cbor:"1,keyasint,omitzero"`
	Filters []Filter `cbor:"2,keyasint,omitempty"`
	// Joinable excludes sessions that are full, or closed during a round.
	Joinable bool  `cbor:"3,keyasint,omitzero"`
	Order    Order `cbor:"4,keyasint,omitzero"`
	// Property is the sort key for [OrderByProperty].
	Property string `cbor:"5,keyasint,omitzero"`
	Reverse  bool   `cbor:"6,keyasint,omitzero"`
	Offset   uint32 `cbor:"7,keyasint,omitzero"`
	Limit    uint32 `cbor:"8,keyasint,omitzero"`
	// MaxPing, if not zero, excludes sessions whose estimated RTT from the sender is higher or unknown.
	MaxPing Milliseconds `cbor:"9,keyasint,omitzero"`
	// RTTs is the sender's. It is set in a quick match, and if [Query.UsesPing].
	RTTs RTTVector `cbor:"10,keyasint,omitempty"`
}

// UsesPing reports whether q filters or sorts by the estimated RTT.
func (q *Query) UsesPing() bool { return q.MaxPing != 0 || q.Order == OrderByPing }

// A Filter compares a property with Value: as numbers if both are, else as text.
type Filter struct {
	Property string `cbor:"1,keyasint"`
	// Is is one of =, !=, <, <=, > and >=.
	Is    string `cbor:"2,keyasint"`
	Value string `cbor:"3,keyasint,omitzero"`
}

// An Order sorts sessions.
type Order uint8

// The values of [Order].
const (
	OrderByPlayers  Order = iota // fullest first
	OrderByName                  // A to Z
	OrderByAge                   // newest first
	OrderByProperty              // lowest first
	OrderByPing                  // nearest first, and unknown last
)

// SearchResponse is the response to [SearchRequest].
type SearchResponse struct {
	ID       uint32    `cbor:"1,keyasint"`
	Listings []Listing `cbor:"2,keyasint,omitempty"`
	// Total counts the matches on all pages.
	Total  int    `cbor:"3,keyasint,omitzero"`
	Status Status `cbor:"4,keyasint,omitzero"`
	// IsUnchanged says that the page is the one in the request's Held, and Listings is empty.
	IsUnchanged bool `cbor:"5,keyasint,omitzero"`
	// Layout, if set, has a byte for each listing of the page: its index in Held, or 255 for the next of Listings.
	Layout []byte `cbor:"6,keyasint,omitempty"`
	// RetryAfterSeconds is how long [StatusQuotaSpent] lasts.
	RetryAfterSeconds uint32 `cbor:"7,keyasint,omitzero"`
}

// MarshalText gives a listing's phase by name in JSON. CBOR keeps the number.
func (p Phase) MarshalText() ([]byte, error) { return []byte(p.String()), nil }

// A Listing is the part of a public session's state that non-members can see.
type Listing struct {
	Code        Code       `cbor:"1,keyasint"`
	Name        string     `cbor:"2,keyasint,omitzero"`
	Players     int        `cbor:"3,keyasint,omitzero"`
	MaxPlayers  int        `cbor:"4,keyasint,omitzero"`
	HasPassword bool       `cbor:"5,keyasint,omitzero"`
	Joinable    bool       `cbor:"6,keyasint,omitzero"`
	Phase       Phase      `cbor:"7,keyasint,omitzero"`
	Properties  Properties `cbor:"8,keyasint,omitempty"`
	// Created is in Unix milliseconds.
	Created int64       `cbor:"9,keyasint"`
	Kind    ListingKind `cbor:"10,keyasint,omitzero"`
	// RTTs is the host's, with at most [MaxListedLandmarks] entries.
	RTTs RTTVector `cbor:"11,keyasint,omitempty"`
}

// A ListingKind says which request joins a code. If a request names a code of the other
// kind in the same game, it is refused with [StatusUnknownCode] and that kind's String as the detail.
type ListingKind uint8

// The values of [ListingKind].
const (
	KindSession  ListingKind = iota // a lobby, joined with [JoinSessionRequest]
	KindListener                    // registered with [RegisterRequest], and joined with [JoinRequest]
)

// String returns "session" or "listener".
func (k ListingKind) String() string { return [...]string{"session", "listener"}[min(k, KindListener)] }

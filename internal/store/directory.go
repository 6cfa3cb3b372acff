package store

import (
	"iter"
	"reflect"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/internal/store/searchindex"
)

// An Entry is one registered session.
type Entry struct {
	// Node is the remote node that owns the session, or zero if this node does.
	Node NodeID
	Game wire.Game
	// Listing is nil for a session that is not public.
	Listing *wire.Listing

	// Session is set for a lobby, whose lease any member renews.
	Session wire.SessionID
	// MinRestorableRevision is the oldest revision from which the lobby may be restored.
	MinRestorableRevision wire.Revision
	// Matchable reports that a quick match may select the lobby. Reach is its host's reachability.
	Matchable bool
	Reach     wire.Reachability

	// Owner is set for a plain registration, which lasts as long as its host's link. After a
	// reconnect, the same Owner may take the code over from the previous link.
	Owner wire.Key
	// The remaining fields are not replicated to other nodes.
	Link     wire.LinkID
	ID       wire.ListenerID
	Hidden   bool
	Password wire.Password
	// MaxPlayers is zero for no limit.
	MaxPlayers int
	// SelfCounted reports that the host, not the server, supplies the Listing's player count.
	SelfCounted bool
}

// Equal reports whether e and other have the same content.
func (e Entry) Equal(other Entry) bool {
	listing, otherListing := e.Listing, other.Listing
	e.Listing, other.Listing = nil, nil
	return e == other && reflect.DeepEqual(listing, otherListing)
}

// A Directory is one node's copy of all entries. The node's lock guards it.
type Directory struct {
	entries    map[wire.Code]Entry
	tables     map[wire.Game]*searchindex.Table
	localCount int
}

// NewDirectory returns an empty directory.
func NewDirectory() *Directory {
	return &Directory{entries: map[wire.Code]Entry{}, tables: map[wire.Game]*searchindex.Table{}}
}

// NewUnusedCode returns a random code that has no entry.
func (d *Directory) NewUnusedCode() wire.Code {
	for {
		code := wire.NewCode()
		if _, taken := d.entries[code]; !taken {
			return code
		}
	}
}

// Set stores entry under code, replacing any previous entry. entry.Listing must not be modified
// afterwards.
func (d *Directory) Set(code wire.Code, entry Entry) {
	if previous, taken := d.entries[code]; taken && (previous.Game != entry.Game || previous.Node != entry.Node || entry.Listing == nil) {
		d.Release(code)
	}
	if _, taken := d.entries[code]; !taken && entry.Node == 0 {
		d.localCount++
	}
	d.entries[code] = entry
	if entry.Listing != nil {
		if d.tables[entry.Game] == nil {
			d.tables[entry.Game] = searchindex.New()
		}
		d.tables[entry.Game].Set(code, entry.Listing, entry.Matchable)
	}
}

// Find returns the entry for code, and whether there is one.
func (d *Directory) Find(code wire.Code) (Entry, bool) {
	entry, ok := d.entries[code]
	return entry, ok
}

// Release removes the entry for code, if there is one.
func (d *Directory) Release(code wire.Code) {
	entry, previous := d.entries[code]
	if previous && entry.Node == 0 {
		d.localCount--
	}
	delete(d.entries, code)
	if entry.Listing != nil {
		listed := d.tables[entry.Game]
		listed.Remove(code)
		if listed.Len() == 0 {
			delete(d.tables, entry.Game)
		}
	}
}

// LocalCount returns the number of sessions that this node owns.
func (d *Directory) LocalCount() int { return d.localCount }

// Search returns the page of game's listings that query selects. query must be validated.
func (d *Directory) Search(game wire.Game, query wire.Query) wire.SearchResponse {
	if listed := d.tables[game]; listed != nil {
		return listed.Search(query)
	}
	return wire.SearchResponse{}
}

// Matches yields the lobbies of game that a quick match with the validated query may select, best
// first: not yet playing, then fullest, then oldest. During the iteration the caller may call Find,
// but must not modify or search the directory.
func (d *Directory) Matches(game wire.Game, query wire.Query) iter.Seq[Entry] {
	return func(yield func(Entry) bool) {
		if listed := d.tables[game]; listed != nil {
			listed.Matches(query)(func(code wire.Code) bool { return yield(d.entries[code]) })
		}
	}
}

package redis

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/internal/store"
)

// formatVersion increases only with a change that older nodes would misread. A new field is not
// such a change.
const formatVersion = 1

// Byte offsets of a record's fields. The script reads those before the body.
const (
	versionOffset = 8
	ownerOffset   = 16
	bodyOffset    = 48
)

// A record is an entry as Redis stores it: its node's ID, its write version, its owner and a CBOR
// body.
type record string

type recordBody struct {
	Version               uint              `cbor:"0,keyasint"`
	Game                  wire.Game         `cbor:"1,keyasint,omitzero"`
	Listing               *wire.Listing     `cbor:"2,keyasint,omitzero"`
	Session               wire.SessionID    `cbor:"3,keyasint,omitzero"`
	MinRestorableRevision wire.Revision     `cbor:"4,keyasint,omitzero"`
	Matchable             bool              `cbor:"5,keyasint,omitzero"`
	Reach                 wire.Reachability `cbor:"6,keyasint,omitzero"`
}

// newRecord encodes e for node, and leaves the write version for the script to assign.
func newRecord(node store.NodeID, e store.Entry) record {
	var head [bodyOffset]byte
	binary.BigEndian.PutUint64(head[:], uint64(node))
	copy(head[ownerOffset:], e.Owner[:])
	return record(append(head[:], wire.Encode(recordBody{formatVersion, e.Game, e.Listing, e.Session, e.MinRestorableRevision, e.Matchable, e.Reach})...))
}

// nodeID returns the node that owns r, or zero if r is empty.
func (r record) nodeID() store.NodeID { return store.NodeID(r.readUint64(0)) }

// writeVersion is higher for a later write.
func (r record) writeVersion() uint64 { return r.readUint64(versionOffset) }

func (r record) readUint64(offset int) uint64 {
	if len(r) < offset+8 {
		return 0
	}
	return binary.BigEndian.Uint64([]byte(r[offset : offset+8]))
}

func (r record) decodeEntry() (store.Entry, error) {
	if len(r) < bodyOffset || r.nodeID() == 0 {
		return store.Entry{}, errors.New("the record is truncated or its node ID is zero")
	}
	b, err := wire.Decode[recordBody]([]byte(r[bodyOffset:]))
	if err != nil {
		return store.Entry{}, err
	}
	return store.Entry{
		Node: r.nodeID(), Owner: wire.Key([]byte(r[ownerOffset:bodyOffset])),
		Game: b.Game, Listing: b.Listing, Session: b.Session, MinRestorableRevision: b.MinRestorableRevision, Matchable: b.Matchable, Reach: b.Reach,
	}, checkVersion(b.Version)
}

// A nodeRecord is a node as Redis stores it.
type nodeRecord struct {
	Version uint         `cbor:"0,keyasint"`
	ID      store.NodeID `cbor:"1,keyasint"`
	Host    string       `cbor:"2,keyasint,omitzero"`
	Port    uint16       `cbor:"3,keyasint,omitzero"`
	TLSPort uint16       `cbor:"4,keyasint,omitzero"`
}

func encodeNode(n store.Node) []byte {
	return wire.Encode(nodeRecord{formatVersion, n.ID, n.Host, n.Port, n.TLSPort})
}

func decodeNode(data string) (store.Node, error) {
	c, err := wire.Decode[nodeRecord]([]byte(data))
	if err != nil {
		return store.Node{}, err
	}
	return store.Node{ID: c.ID, Host: c.Host, Port: c.Port, TLSPort: c.TLSPort}, checkVersion(c.Version)
}

func checkVersion(version uint) error {
	if version != formatVersion {
		return fmt.Errorf("the record has format %d, and this node reads %d: run one release on all nodes", version, formatVersion)
	}
	return nil
}

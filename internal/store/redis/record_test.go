package redis

import (
	"encoding/hex"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/internal/store"
)

var (
	goldenEntry = store.Entry{
		Node: 0x0102030405060708, Game: wire.Game{Name: "dodgeball", Version: "1.2"},
		Listing: &wire.Listing{
			Code: wire.Code([]byte("K7QD4MZX")), Name: "Café", Players: 2, MaxPlayers: 8, Joinable: true,
			Properties: wire.Properties{"map": "gym"}, Created: 1_700_000_000_000,
		},
		Session: wire.SessionID{1, 2}, MinRestorableRevision: 1 << 40, Matchable: true, Reach: wire.ReachabilityOpen, Owner: wire.Key{3, 4},
	}
	goldenNode = store.Node{ID: 0x0102030405060708, Host: "a.example", Port: 3478, TLSPort: 443}
)

func readGoldenFile(t testing.TB, name string) string {
	text, err := os.ReadFile("testdata/" + name)
	if err != nil {
		t.Fatal(err)
	}
	data, err := hex.DecodeString(strings.TrimSpace(string(text)))
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

// Nodes of two releases share a Redis during an upgrade.
func TestRecordsMatchGoldenFormat1(t *testing.T) {
	entry, node := record(readGoldenFile(t, "entry-1.hex")), readGoldenFile(t, "node-1.hex")
	if actual, err := entry.decodeEntry(); err != nil || !reflect.DeepEqual(actual, goldenEntry) || newRecord(goldenEntry.Node, goldenEntry) != entry {
		t.Errorf("read %+v, %v; wrote %x", actual, err, newRecord(goldenEntry.Node, goldenEntry))
	}
	if actual, err := decodeNode(node); err != nil || actual != goldenNode || string(encodeNode(goldenNode)) != node {
		t.Errorf("read %+v, %v; wrote %x", actual, err, encodeNode(goldenNode))
	}
}

func TestNewFieldsAreIgnoredAndNewFormatsRefused(t *testing.T) {
	head := newRecord(1, store.Entry{})[:bodyOffset]
	if actual, err := (head + record(wire.Encode(map[int]int{0: formatVersion, 4: 7, 99: 1}))).decodeEntry(); err != nil || actual.MinRestorableRevision != 7 {
		t.Errorf("with a new field: %+v, %v", actual, err)
	}
	if _, err := (head + record(wire.Encode(map[int]int{0: formatVersion + 1}))).decodeEntry(); err == nil {
		t.Error("a new format was read")
	}
}

func FuzzRecord(f *testing.F) {
	f.Add(readGoldenFile(f, "entry-1.hex"))
	f.Add(readGoldenFile(f, "node-1.hex"))
	f.Fuzz(func(t *testing.T, data string) {
		if node, err := decodeNode(data); err == nil {
			if again, err := decodeNode(string(encodeNode(node))); err != nil || again != node {
				t.Errorf("%+v came back as %+v, %v", node, again, err)
			}
		}
		if entry, err := record(data).decodeEntry(); err == nil {
			written := newRecord(entry.Node, entry)
			if again, err := written.decodeEntry(); err != nil || newRecord(again.Node, again) != written {
				t.Errorf("%+v came back as %+v, %v", entry, again, err)
			}
		}
	})
}

package transfer

import (
	"bytes"
	"path/filepath"
	"strings"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

func FuzzParseMessage(f *testing.F) {
	f.Add((&message{kind: typeOffer, id: 7, limit: MaxFileSize, body: make([]byte, 40)}).appendTo(nil))
	f.Add((&message{kind: typeOffer, body: make([]byte, 31)}).appendTo(nil))
	f.Add((&message{kind: typeData, offset: -1, body: []byte("data")}).appendTo(nil))
	f.Fuzz(func(t *testing.T, data []byte) {
		m, err := parseMessage(data)
		if err == nil && (!bytes.Equal(m.appendTo(nil), data) || min(m.offset, m.limit) < 0 || m.kind == typeOffer && len(m.body) < 32) {
			t.Errorf("%x is parsed as %+v", data, m)
		}
	})
}

func FuzzNormalizeName(f *testing.F) {
	for _, name := range []string{"", ".", " .. ", "../../etc/passwd", `C:\boot.ini`, "a\nb\u202e", strings.Repeat("\xff", MaxNameLength), "x" + strings.Repeat("é", 200)} {
		f.Add(name)
	}
	f.Fuzz(func(t *testing.T, name string) {
		normalized := normalizeName(name)
		isPrintable := utf8.ValidString(normalized) && !strings.ContainsFunc(normalized, func(r rune) bool { return !unicode.IsGraphic(r) })
		if !isPrintable || len(normalized) > MaxNameLength || strings.ContainsAny(normalized, `/\:`) || filepath.Dir(filepath.Join("maps", normalized)) != "maps" {
			t.Errorf("%q becomes %q", name, normalized)
		}
	})
}

func TestHostForwardsOnlyRequestedDataAndLimitedControlMessages(t *testing.T) {
	r, now := router{budgets: map[wire.MemberID]*forwardBudget{}}, time.Now()
	countForwarded := func(destination wire.MemberID, m *message) (byteCount int) {
		for byteCount < 100<<20 && r.spendBudget(now, 1, destination, m) {
			byteCount += headerSize + len(m.body)
		}
		return byteCount
	}
	data := &message{kind: typeData, body: make([]byte, chunkSize)}
	r.spendBudget(now, 2, 1, &message{kind: typeStatus, state: stateAccepted})
	if byteCount := countForwarded(3, data); byteCount != 0 {
		t.Errorf("%d bytes were forwarded to a member that has accepted nothing", byteCount)
	}
	if byteCount := countForwarded(2, data); byteCount < maxWindow || byteCount > 2*maxWindow {
		t.Errorf("%d bytes were forwarded after one status; expected one to two windows", byteCount)
	}
	if byteCount := countForwarded(2, &message{kind: typeOffer, body: make([]byte, 100)}); byteCount == 0 || byteCount > 1<<20 {
		t.Errorf("%d bytes of offers were forwarded at once; expected at most 1 MiB", byteCount)
	}
}

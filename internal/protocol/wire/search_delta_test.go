package wire

import (
	"errors"
	"reflect"
	"testing"

	"pgregory.net/rapid"
)

func TestRestoreHeldReversesOmitHeld(t *testing.T) {
	pages := rapid.SliceOfN(rapid.Map(rapid.IntRange(0, 5), func(players int) Listing { return Listing{Players: players} }), 0, 6)
	rapid.Check(t, func(t *rapid.T) {
		held, page := pages.Draw(t, "held"), SearchResponse{Total: 7, Listings: append([]Listing(nil), pages.Draw(t, "page")...)}
		received := must(Decode[SearchResponse](Encode(page.OmitHeld(DigestListings(held)))))
		if actual, err := received.RestoreHeld(held); err != nil || !reflect.DeepEqual(actual, page) {
			t.Fatalf("got %+v, %v; expected %+v", actual, err, page)
		}
	})
}

func FuzzSearchDelta(f *testing.F) {
	f.Add([]byte{0, newListing})
	f.Add([]byte{newListing, newListing})
	f.Add([]byte{1})
	f.Add(make([]byte, 4001))
	f.Fuzz(func(t *testing.T, data []byte) {
		page := SearchResponse{Listings: []Listing{{Name: "new"}}}
		if omitted := page.OmitHeld(data); len(omitted.Layout) > 1 {
			t.Fatalf("the layout of one listing is %v", omitted.Layout)
		}
		page.Layout = data
		restored, err := page.RestoreHeld([]Listing{{Name: "held"}})
		if !errors.Is(err, ErrMalformed) && len(restored.Listings) != max(len(data), 1) {
			t.Fatalf("the layout %v gave %+v, %v", data, restored, err)
		}
	})
}

package wire

import (
	"crypto/sha256"
	"fmt"
	"slices"
)

const (
	// listingDigestSize is the length of each digest in [SearchRequest.Held].
	listingDigestSize = 8
	// newListing marks the position in [SearchResponse.Layout] of the next of its Listings.
	newListing = 0xff
)

type listingDigest = [listingDigestSize]byte

// DigestListings returns the [SearchRequest.Held] of a client that has listings.
func DigestListings(listings []Listing) []byte {
	var encoder Encoder
	digests := make([]byte, 0, len(listings)*listingDigestSize)
	for i := range listings {
		digest := sha256.Sum256(encoder.Encode(&listings[i]))
		digests = append(digests, digest[:listingDigestSize]...)
	}
	return digests
}

// OmitHeld returns r without the listings whose digests are among the first 255 in held.
func (r SearchResponse) OmitHeld(held []byte) SearchResponse {
	if len(held) == 0 {
		return r
	}
	listings, digests := r.Listings, DigestListings(r.Listings)
	r.Listings, r.IsUnchanged = nil, slices.Equal(digests, held)
	if r.IsUnchanged {
		return r
	}
	indexes := map[listingDigest]byte{}
	for i := range min(len(held)/listingDigestSize, newListing) {
		indexes[listingDigest(held[i*listingDigestSize:])] = byte(i)
	}
	for i, listing := range listings {
		index, isHeld := indexes[listingDigest(digests[i*listingDigestSize:])]
		if !isHeld {
			index, r.Listings = newListing, append(r.Listings, listing)
		}
		r.Layout = append(r.Layout, index)
	}
	return r
}

// RestoreHeld reverses [SearchResponse.OmitHeld], given the listings whose digests the request had.
// An error matches [ErrMalformed].
func (r SearchResponse) RestoreHeld(held []Listing) (SearchResponse, error) {
	restored := r
	restored.IsUnchanged, restored.Layout = false, nil
	switch {
	case r.IsUnchanged:
		restored.Listings = held
		return restored, nil
	case len(r.Layout) > newListing:
		return SearchResponse{}, fmt.Errorf("%w: the layout has %d listings; expected at most %d", ErrMalformed, len(r.Layout), newListing)
	case len(r.Layout) > 0:
		restored.Listings = nil
	}
	for _, index := range r.Layout {
		switch {
		case index == newListing && len(r.Listings) > 0:
			restored.Listings = append(restored.Listings, r.Listings[0])
			r.Listings = r.Listings[1:]
		case int(index) < min(len(held), newListing):
			restored.Listings = append(restored.Listings, held[index])
		default:
			return SearchResponse{}, fmt.Errorf("%w: the layout's index %d refers to no listing", ErrMalformed, index)
		}
	}
	return restored, nil
}

package facade

import (
	"context"
	"sync/atomic"

	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/session"
)

// A Search is one request for a page of listings.
type Search struct {
	EventQueue
	cancel context.CancelFunc
	page   atomic.Pointer[session.Page] // nil until EventFound
}

// Search starts to list the sessions that match query, and returns the search's handle.
func (c *Client) Search(query session.Query) (Handle, error) {
	return c.StartSource(func() (Source, error) {
		ctx, cancel := context.WithCancel(c.ctx)
		s := &Search{cancel: cancel}
		go func() {
			page, err := c.SDK.List(ctx, query)
			if err != nil {
				s.Enqueue(NewEndedEvent(err))
				return
			}
			s.page.Store(&page)
			s.Enqueue(Event{Type: EventFound, Value: int64(page.Total)})
		}()
		return s, nil
	})
}

func (s *Search) String() string { return "a search" }

// Release implements [Source].
func (s *Search) Release(string) { s.cancel() }

// Listings returns the page, or [punch.ErrBusy] before [EventFound].
func (s *Search) Listings() ([]session.Listing, error) {
	page := s.page.Load()
	if page == nil {
		return nil, punch.ErrBusy
	}
	return page.Sessions, nil
}

// FindListing returns the listing at index.
func (s *Search) FindListing(index uint32) (session.Listing, error) {
	listings, err := s.Listings()
	if err != nil {
		return session.Listing{}, err
	}
	return ItemAt(listings, index)
}

// FindProperties returns the properties of the listing at index.
func (s *Search) FindProperties(index uint32) (map[string]string, error) {
	listing, err := s.FindListing(index)
	return listing.Properties, err
}

package main

// #include "bridge.h"
import "C"

import (
	"cmp"

	"github.com/punchthrough-net/punchthrough/internal/facade"
)

//export punch_client_open
func punch_client_open(serverURL *C.const_char, given *C.const_config, out *C.punch_handle) C.int32_t {
	return openRoot(serverURL, given, out, registry.OpenClient)
}

//export punch_session_host
func punch_session_host(handle C.punch_handle, given *C.const_session_options, out *C.punch_handle) C.int32_t {
	return startSource(handle, out, func(c *facade.Client) (facade.Handle, error) {
		options, err := parseSessionOptions(given)
		if err != nil {
			return 0, err
		}
		return c.Host(options)
	})
}

//export punch_session_join
func punch_session_join(handle C.punch_handle, code *C.const_char, given *C.const_session_options, out *C.punch_handle) C.int32_t {
	return startSource(handle, out, func(c *facade.Client) (facade.Handle, error) {
		options, err := parseSessionOptions(given)
		if err != nil {
			return 0, err
		}
		return c.Join(C.GoString(code), options)
	})
}

//export punch_session_quick_match
func punch_session_quick_match(handle C.punch_handle, list *C.const_char, given *C.const_session_options, out *C.punch_handle) C.int32_t {
	return startSource(handle, out, func(c *facade.Client) (facade.Handle, error) {
		filters, filterErr := facade.ParseFilters(splitList(list))
		options, err := parseSessionOptions(given)
		if err := cmp.Or(filterErr, err); err != nil {
			return 0, err
		}
		return c.QuickMatch(options, filters)
	})
}

//export punch_search
func punch_search(handle C.punch_handle, given *C.const_query, out *C.punch_handle) C.int32_t {
	return startSource(handle, out, func(c *facade.Client) (facade.Handle, error) {
		query, err := parseQuery(given)
		if err != nil {
			return 0, err
		}
		return c.Search(query)
	})
}

//export punch_search_listing
func punch_search_listing(handle C.punch_handle, index C.uint32_t, out *C.punch_listing) C.int32_t {
	return withSource(handle, func(s *facade.Search) error {
		l, err := s.FindListing(uint32(index))
		if err != nil {
			return err
		}
		listing := C.punch_listing{
			phase: C.int32_t(l.Phase), created: C.int64_t(l.Created.Unix()), players: C.uint32_t(l.Players),
			max_players: C.uint32_t(l.MaxPlayers), has_password: boolToInt(l.HasPassword), joinable: boolToInt(l.Joinable),
			is_listener: boolToInt(l.IsListener), ping_ms: C.uint32_t(l.Ping.Milliseconds()),
		}
		fillTextField(listing.code[:], l.Code)
		fillTextField(listing.name[:], l.Name)
		return writeStruct(out, &listing)
	})
}

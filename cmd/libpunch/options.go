package main

// #include "bridge.h"
import "C"

import (
	"cmp"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/facade"
	"github.com/punchthrough-net/punchthrough/pkg/session"
)

func fromMilliseconds(ms C.uint32_t) time.Duration { return time.Duration(ms) * time.Millisecond }

// clampEnum saturates, so that an out-of-range value cannot wrap to one that the SDK accepts.
func clampEnum[T ~uint8](value C.int32_t) T { return T(min(uint32(value), math.MaxUint8)) }

func parseConfig(given *C.const_config) (config facade.Config, err error) {
	c, err := readStruct(given)
	if err != nil {
		return config, err
	}
	config = facade.Config{
		Game: C.GoString(c.game), Version: C.GoString(c.version), Token: C.GoString(c.token), Proxy: C.GoString(c.proxy),
		JoinTimeout: fromMilliseconds(c.join_timeout_ms), PeerTimeout: fromMilliseconds(c.peer_timeout_ms),
		RelayOnly: c.relay_only != 0, NoPortMapping: c.no_port_mapping != 0, NoQualityRelaying: c.no_quality_relaying != 0,
		IdentityFile: C.GoString(c.identity_file), ScreenJoiners: c.screen_joiners != 0, Verbose: c.verbose != 0,
	}
	config.Port, err = facade.ParsePort(uint32(c.port))
	return config, err
}

func parseSessionOptions(given *C.const_session_options) (session.Options, error) {
	o, err := readStruct(given)
	if err != nil {
		return session.Options{}, err
	}
	options := session.Options{
		PlayerName: C.GoString(o.player_name), Score: int64(o.score), Password: C.GoString(o.password),
		Name: C.GoString(o.name), Public: o.is_public != 0, MaxPlayers: int(o.max_players),
		Headless: o.headless != 0, StableCode: o.stable_code != 0, AutoBalance: o.auto_balance != 0,
		StartReady: int(o.start_ready), StartReadyPerTeam: int(o.start_ready_per_team), LateJoins: o.late_joins != 0,
		LoadTimeout: fromMilliseconds(o.load_timeout_ms), SeatHold: fromMilliseconds(o.seat_hold_ms), HostTimeout: fromMilliseconds(o.host_timeout_ms),
		Mesh: o.mesh != 0, OnHostLoss: clampEnum[session.HostLoss](o.on_host_loss), HostChoice: clampEnum[session.HostChoice](o.host_choice),
		ReconnectTimeout: fromMilliseconds(o.reconnect_timeout_ms), HangTimeout: fromMilliseconds(o.hang_timeout_ms),
		MaxPing: fromMilliseconds(o.max_ping_ms), HostOwns: o.host_owns != 0,
	}
	var errs [4]error
	options.PlayerProperties, errs[0] = parseProperties(o.player_properties)
	options.Properties, errs[1] = parseProperties(o.properties)
	options.Teams, errs[2] = parseTeams(o.teams)
	if o.party != 0 {
		options.Party, errs[3] = registry.FindSession(facade.Handle(o.party))
	}
	return options, cmp.Or(errs[:]...)
}

func parseQuery(given *C.const_query) (session.Query, error) {
	q, err := readStruct(given)
	if err != nil {
		return session.Query{}, err
	}
	filters, err := facade.ParseFilters(splitList(q.filters))
	return session.Query{
		Name: C.GoString(q.name), Filters: filters, Joinable: q.joinable != 0,
		Order: clampEnum[session.Order](q.order), Property: C.GoString(q.order_property), Reverse: q.reverse != 0,
		Offset: uint32(q.offset), Limit: uint32(q.limit), MaxPing: fromMilliseconds(q.max_ping_ms),
	}, err
}

// splitList returns the trimmed, non-empty lines of list. Lists are text because every language can pass
// text.
func splitList(list *C.char) (items []string) {
	for line := range strings.Lines(C.GoString(list)) {
		line = strings.TrimSpace(line)
		if line != "" {
			items = append(items, line)
		}
	}
	return items
}

func cutPair(line string) (key, value string, found bool) {
	key, value, found = strings.Cut(line, "=")
	return strings.TrimSpace(key), strings.TrimSpace(value), found
}

func parseProperties(list *C.char) (map[string]string, error) {
	properties := map[string]string{}
	for _, line := range splitList(list) {
		key, value, found := cutPair(line)
		if !found {
			return nil, fmt.Errorf("%w: the property %.64q is not KEY=VALUE", session.ErrInvalid, line)
		}
		properties[key] = value
	}
	return properties, nil
}

func parseTeams(list *C.char) (teams []session.Team, err error) {
	for _, line := range splitList(list) {
		name, limit, _ := cutPair(line)
		size, err := strconv.Atoi(cmp.Or(limit, "0"))
		if err != nil {
			return nil, fmt.Errorf("%w: the team %.64q is not NAME or NAME=SIZE", session.ErrInvalid, line)
		}
		teams = append(teams, session.Team{Name: name, Size: size})
	}
	return teams, nil
}

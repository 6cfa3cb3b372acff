package methods

import (
	"github.com/punchthrough-net/punchthrough/internal/facade"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/session"
)

// This file reads the fields of punch.h's option structs, which are parameters like any other.

func readConfig(p *Params) facade.Config {
	port, err := facade.ParsePort(p.Uint32("port"))
	p.Check(err)
	return facade.Config{
		Game: p.Text("game"), Version: p.Text("version"), Token: p.Text("token"), Proxy: p.Text("proxy"), Port: port,
		JoinTimeout: p.Duration("join_timeout_ms"), PeerTimeout: p.Duration("peer_timeout_ms"),
		RelayOnly: p.Bool("relay_only"), NoPortMapping: p.Bool("no_port_mapping"), NoQualityRelaying: p.Bool("no_quality_relaying"),
		IdentityFile: p.Text("identity_file"), ScreenJoiners: p.Bool("screen_joiners"), Verbose: p.Bool("verbose"),
	}
}

func readHostOptions(p *Params) punch.HostOptions {
	return punch.HostOptions{
		Name: p.Text("name"), Properties: p.Properties("properties"), Password: p.Text("password"),
		MaxPlayers: p.Int("max_players"), StableCode: p.Bool("stable_code"),
	}
}

func readListenOptions(p *Params) punch.ListenOptions {
	return punch.ListenOptions{
		PublicHost: p.Text("public_host"), Name: p.Text("name"), Properties: p.Properties("properties"), Password: p.Text("password"),
		MaxPlayers: p.Int("max_players"), MaxPerIP: p.Int("max_per_ip"),
	}
}

func readSessionOptions(p *Params) session.Options {
	return session.Options{
		PlayerName: p.Text("player_name"), PlayerProperties: p.Properties("player_properties"), Score: p.Int64("score"),
		Password: p.Text("password"), Party: readParty(p), ReconnectTimeout: p.Duration("reconnect_timeout_ms"),
		Name: p.Text("name"), Properties: p.Properties("properties"), Public: p.Bool("is_public"), MaxPlayers: p.Int("max_players"),
		Headless: p.Bool("headless"), StableCode: p.Bool("stable_code"), Teams: ReadObjects(p, "teams", readTeam), AutoBalance: p.Bool("auto_balance"),
		StartReady: p.Int("start_ready"), StartReadyPerTeam: p.Int("start_ready_per_team"), LateJoins: p.Bool("late_joins"),
		LoadTimeout: p.Duration("load_timeout_ms"), SeatHold: p.Duration("seat_hold_ms"), HostTimeout: p.Duration("host_timeout_ms"),
		HangTimeout: p.Duration("hang_timeout_ms"), MaxPing: p.Duration("max_ping_ms"), HostOwns: p.Bool("host_owns"),
		Mesh:       p.Bool("mesh"),
		OnHostLoss: session.HostLoss(p.Enum("on_host_loss", "migrate", "wait", "end")),
		HostChoice: session.HostChoice(p.Enum("host_choice", "network", "seniority", "score")),
	}
}

func readParty(p *Params) *session.Session {
	handle := facade.Handle(p.Uint32("party"))
	if handle == 0 {
		return nil
	}
	party, err := p.Registry().FindSession(handle)
	p.Check(err)
	return party
}

func readTeam(p *Params) session.Team {
	return session.Team{Name: p.Text("name"), Size: p.Int("max_players")}
}

func readFilters(p *Params) []session.Filter {
	filters, err := facade.ParseFilters(p.Texts("filters"))
	p.Check(err)
	return filters
}

func readQuery(p *Params) session.Query {
	return session.Query{
		Name: p.Text("name"), Filters: readFilters(p), Joinable: p.Bool("joinable"),
		Order: session.Order(p.Enum("order", "players", "name", "age", "property", "ping")), Property: p.Text("order_property"),
		Reverse: p.Bool("reverse"), Offset: p.Uint32("offset"), Limit: p.Uint32("limit"), MaxPing: p.Duration("max_ping_ms"),
	}
}

package session

import (
	"cmp"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/client/membership"
	"github.com/punchthrough-net/punchthrough/internal/client/replication"
	"github.com/punchthrough-net/punchthrough/internal/protocol/lobby"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
)

// The limits. Sizes are in bytes; those of properties count all keys and values,
// of which there can be 32.
const (
	MaxPlayers           = lobby.MaxMembers           // 250, beside a headless host
	MaxName              = lobby.MaxName              // 64, for a session or a player
	MaxSessionProperties = lobby.MaxSessionProperties // 2,048
	MaxPlayerProperties  = lobby.MaxPlayerProperties  // 384
	MaxOutcome           = lobby.MaxOutcome           // 1,024
	MaxState             = replication.MaxState       // 1 MiB, for [Session.PublishState]
	// A message has a little less room than on a bare connection.
	MaxReliable   = replication.MaxReliable
	MaxUnreliable = replication.MaxUnreliable
)

// DefaultReconnectTimeout is the default of Options.ReconnectTimeout, unless the session's SeatHold is longer.
const DefaultReconnectTimeout = membership.DefaultReconnectTimeout // 2 minutes

// Options describe a player, and the session that it creates if it does. The
// zero value is an unlisted session of 8 that migrates.
type Options struct {
	// Game and Version keep sessions apart, and Endpoint has the rest of the
	// connection's settings, such as a saved identity. A [Client] has its own
	// from [Open]: it ignores Endpoint, and refuses another game or version.
	Game, Version string
	Endpoint      punch.Config

	// PlayerName and PlayerProperties are shown to the other members.
	PlayerName       string
	PlayerProperties map[string]string
	// Score is this player's fitness to host, under [ByScore].
	Score int64
	// Password is the one to set, or to give.
	Password string
	// Party is a session of the same client that this player hosts or owns. All its
	// members get slots too, or nobody does, and they follow with a [PartyMoved].
	Party *Session
	// ReconnectTimeout limits the time from [Reconnecting] to [Reconnected]. When it expires, the
	// session ends with [ErrReconnectTimeout]. The default is 2 minutes, or the session's SeatHold
	// if that is longer. It does not apply while this member has a working link to another,
	// or to a host that is the only member present.
	ReconnectTimeout time.Duration
	// MaxPing, if set, keeps [QuickMatch] out of sessions whose [Listing.Ping] is higher or unknown. It is at least 1 ms.
	MaxPing time.Duration
	// HangTimeout, if set, makes this player hand a session that migrates to another member when it hosts
	// and its game has neither polled nor waited for events for that long. It is at least 200 ms.
	// Make it longer than any stall that is normal, such as the loading of a level.
	HangTimeout time.Duration

	// Name and Properties describe the session, to its members and in searches.
	// They and all below apply only when a session is created.
	Name       string
	Properties map[string]string
	// Public lists the session. Otherwise only its code leads to it.
	Public bool
	// MaxPlayers is 8 by default, and at most [MaxPlayers].
	MaxPlayers int
	// Headless is for a host that does not play, and takes no slot, team or vote.
	Headless bool
	// StableCode derives the code from Endpoint.Identity, which must be set, the game and
	// Name, so that it is the same at each start. If that session is still going, this joins it.
	StableCode bool

	// Teams are the sides that players can take, at most 32.
	Teams []Team
	// AutoBalance puts each joiner on the smallest team, lets nobody switch to a
	// larger one, and evens the teams out at the start.
	AutoBalance bool
	// A round starts by itself, with the players who are ready, once there are
	// StartReady of them and StartReadyPerTeam on each team. If both are zero only [Session.Start] starts it.
	StartReady, StartReadyPerTeam int
	// LoadTimeout, if set, makes play wait that long for everyone to call [Session.SetLoaded].
	LoadTimeout time.Duration
	// LateJoins lets players join during a round.
	LateJoins bool
	// SeatHold is how long a slot is kept for a member who has dropped. The default is 30 s.
	SeatHold time.Duration

	// HostOwns makes whoever hosts the owner, so that a migration moves [Session.Kick] and the owner's other
	// calls to the new host. By default they stay with the session's creator.
	HostOwns bool
	// Mesh links every member to every other. By default the host passes messages on.
	Mesh bool
	// OnHostLoss is [Migrate] by default.
	OnHostLoss HostLoss
	// HostChoice is [ByNetwork] by default.
	HostChoice HostChoice
	// HostTimeout is how long the host may be silent. The default is 500 ms for
	// [Migrate] and otherwise 10 s, and the least 200 ms. Lengthen it to stop the
	// host in a debugger; a game loop that stalls does not need that.
	HostTimeout time.Duration
}

// A Team is a side that players can take.
type Team struct {
	Name string
	// Size is the most players on it. Zero is no limit of its own.
	Size int
}

// HostLoss is what a session does when its host leaves or is lost.
type HostLoss uint8

// The values of [HostLoss].
const (
	// Migrate makes another member the host.
	Migrate = HostLoss(wire.LossMigrate)
	// Wait holds a lost host's slot, and ends the session if it does not come back.
	Wait = HostLoss(wire.LossWait)
	// End ends the session.
	End = HostLoss(wire.LossEnd)
)

// HostChoice is how a session that migrates picks its host, at each start and each migration.
type HostChoice uint8

// The values of [HostChoice].
const (
	// ByNetwork picks who is easiest to reach and nearest to the others.
	ByNetwork = HostChoice(wire.ByNetwork)
	// BySeniority picks who joined first.
	BySeniority = HostChoice(wire.BySeniority)
	// ByScore picks the highest score, such as an upload speed.
	ByScore = HostChoice(wire.ByScore)
)

// endpointConfig returns o.Endpoint with o.Game and o.Version applied.
func (o Options) endpointConfig() punch.Config {
	config := o.Endpoint
	config.Game, config.Version = cmp.Or(o.Game, config.Game), cmp.Or(o.Version, config.Version)
	return config
}

func (o Options) wireGame() wire.Game {
	config := o.endpointConfig()
	return wire.Game{Name: config.Game, Version: config.Version}
}

// checkGame returns an error if o names a game or version other than clientGame's.
func (o Options) checkGame(clientGame wire.Game) error {
	game := o.wireGame()
	if cmp.Or(game.Name, clientGame.Name) != clientGame.Name || cmp.Or(game.Version, clientGame.Version) != clientGame.Version {
		return fmt.Errorf("%w: the options are for the game %q, version %q, but the client was opened for %q, version %q",
			ErrInvalid, game.Name, game.Version, clientGame.Name, clientGame.Version)
	}
	return nil
}

// forQuickMatch returns o for a session that any other quick match can join.
func (o Options) forQuickMatch() Options {
	o.Public, o.Password, o.Headless = true, "", false
	return o
}

func (o Options) buildProfile() wire.Profile {
	return wire.Profile{Name: strings.TrimSpace(o.PlayerName), Properties: maps.Clone(o.PlayerProperties), Score: o.Score, Headless: o.Headless}
}

// buildSettings returns the settings of a new session of game, with the defaults filled in.
func (o Options) buildSettings(game string) *wire.Settings {
	timeout := 500 * time.Millisecond
	if o.OnHostLoss != Migrate {
		timeout = 10 * time.Second
	}
	settings := &wire.Settings{
		Name: strings.TrimSpace(o.Name), Public: o.Public, Password: wire.HashPassword(game, o.Password), MaxPlayers: cmp.Or(o.MaxPlayers, 8),
		Properties: maps.Clone(o.Properties), AutoBalance: o.AutoBalance, LateJoins: o.LateJoins,
		StartReady: o.StartReady, StartReadyPerTeam: o.StartReadyPerTeam,
		LoadTimeout: wire.ToMilliseconds(o.LoadTimeout), SlotHold: wire.ToMilliseconds(cmp.Or(o.SeatHold, membership.DefaultSlotHold)), HostTimeout: wire.ToMilliseconds(cmp.Or(o.HostTimeout, timeout)),
		Mesh: o.Mesh, OnHostLoss: wire.HostLoss(o.OnHostLoss), HostChoice: wire.HostChoice(o.HostChoice), HasOwner: !o.HostOwns,
	}
	for _, team := range o.Teams {
		settings.Teams = append(settings.Teams, wire.Team(team))
	}
	return settings
}

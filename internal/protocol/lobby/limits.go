package lobby

import (
	"cmp"
	"unicode/utf8"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// The limits of a session. At all of them together, its state still fits in one message to the server.
const (
	MaxMembers = 250
	MaxTeams   = 32
	MaxBans    = 256
	// MaxDedicatedSlots limits the slots of a dedicated server, which has no lobby.
	MaxDedicatedSlots = 1 << 16
	// These are in bytes.
	MaxName              = 64
	MaxSubject           = 64
	MaxTeamName          = 32
	MaxSessionProperties = 2048
	MaxPlayerProperties  = 384
	MaxOutcome           = 1024

	maxProperties = 32
	// These are in milliseconds.
	minHostTimeout = 200
	maxTimeout     = 24 * 60 * 60 * 1000
)

// CheckText refuses text if it has more than limit bytes or is not UTF-8. The status refers to it as
// name.
func CheckText(name, text string, limit int) wire.Status {
	if len(text) > limit {
		return newStatus(wire.StatusInvalid, "%s has %d bytes, and the limit is %d", name, len(text), limit)
	}
	if !utf8.ValidString(text) {
		return newStatus(wire.StatusInvalid, "%s is not UTF-8", name)
	}
	return Allowed
}

func checkProperties(owner string, properties wire.Properties, limit int) wire.Status {
	if len(properties) > maxProperties {
		return newStatus(wire.StatusInvalid, "%s has %d properties, and the limit is %d", owner, len(properties), maxProperties)
	}
	size := 0
	for key, value := range properties {
		if key == "" || !utf8.ValidString(key) || !utf8.ValidString(value) {
			return newStatus(wire.StatusInvalid, "%s has a property with no key, or that is not UTF-8", owner)
		}
		size += len(key) + len(value)
	}
	if size > limit {
		return newStatus(wire.StatusInvalid, "%s has %d bytes of properties, and the limit is %d", owner, size, limit)
	}
	return Allowed
}

func checkRange[T int | int64 | wire.Milliseconds](name string, value, minimum, maximum T) wire.Status {
	if value < minimum || value > maximum {
		return newStatus(wire.StatusInvalid, "%s is %d; expected %d to %d", name, value, minimum, maximum)
	}
	return Allowed
}

// CheckProfile refuses p if it exceeds a limit.
func CheckProfile(p wire.Profile) wire.Status {
	return cmp.Or(CheckText("the player's name", p.Name, MaxName), checkProperties("the player", p.Properties, MaxPlayerProperties))
}

func checkListing(name string, properties wire.Properties, maxPlayers int) wire.Status {
	return cmp.Or(
		CheckText("the session's name", name, MaxName),
		checkProperties("the session", properties, MaxSessionProperties),
		checkRange("MaxPlayers", maxPlayers, 1, MaxMembers),
	)
}

// CheckHost refuses request, a listener's registration, if it exceeds a limit.
func CheckHost(request *wire.RegisterRequest) wire.Status {
	return cmp.Or(
		CheckGame(request.Game),
		checkListing(request.Name, request.Properties, cmp.Or(request.MaxPlayers, MaxMembers)),
		checkRange("the slot count", request.SlotCount, 0, MaxDedicatedSlots),
		checkRange("the occupied slot count", request.OccupiedSlotCount, 0, request.SlotCount),
	)
}

// CheckSettings refuses s if it exceeds a limit, or no round could start under it.
func CheckSettings(s wire.Settings) wire.Status {
	status := cmp.Or(
		checkListing(s.Name, s.Properties, s.MaxPlayers),
		checkRange("the number of teams", len(s.Teams), 0, MaxTeams),
		checkRange("StartReady", s.StartReady, 0, s.MaxPlayers),
		checkRange("StartReadyPerTeam", s.StartReadyPerTeam, 0, s.MaxPlayers/max(len(s.Teams), 1)),
		checkRange("LoadTimeout in ms", s.LoadTimeout, 0, maxTimeout),
		checkRange("SeatHold in ms", s.SlotHold, 1, maxTimeout),
		checkRange("HostTimeout in ms", s.HostTimeout, minHostTimeout, maxTimeout),
		checkRange("OnHostLoss", int(s.OnHostLoss), 0, int(wire.LossEnd)),
		checkRange("HostChoice", int(s.HostChoice), 0, int(wire.ByScore)),
	)
	if len(s.Teams) == 0 && (s.StartReadyPerTeam > 0 || s.AutoBalance) {
		status = cmp.Or(status, newStatus(wire.StatusInvalid, "a rule about teams needs teams"))
	}
	seen := map[string]bool{"": true}
	for _, team := range s.Teams {
		status = cmp.Or(status, CheckText("a team's name", team.Name, MaxTeamName),
			checkRange("a team's size", cmp.Or(team.Size, MaxMembers), max(s.StartReadyPerTeam, 1), MaxMembers))
		if seen[team.Name] {
			status = cmp.Or(status, newStatus(wire.StatusInvalid, "each team needs a name of its own"))
		}
		seen[team.Name] = true
	}
	return status
}

// CheckJoinRequest refuses request if any of its parts exceeds a limit.
func CheckJoinRequest(request *wire.JoinSessionRequest) wire.Status {
	status := cmp.Or(CheckProfile(request.Profile), CheckGame(request.Game), checkRange("the size of the party", len(request.Party), 0, MaxMembers))
	if request.Create != nil {
		status = cmp.Or(status, CheckSettings(*request.Create))
	}
	if request.Match != nil {
		status = cmp.Or(status, CheckQuery(*request.Match))
	}
	return status
}

// CheckGame refuses a game whose name or version is too long.
func CheckGame(game wire.Game) wire.Status {
	return cmp.Or(CheckText("the game's name", game.Name, wire.MaxLabel), CheckText("the game's version", game.Version, wire.MaxLabel))
}

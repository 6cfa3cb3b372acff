package lobby

import "github.com/punchthrough-net/punchthrough/internal/protocol/wire"

// ballotTimeout is how long, in milliseconds, the remaining players have to vote once there is a quorum.
const ballotTimeout = 10_000

// A Ballot collects the votes of a round's roster on its outcome. The zero value is empty.
type Ballot struct {
	round    uint32
	started  wire.SessionTime
	roster   []wire.Player
	votes    map[wire.MemberID]string
	deadline wire.SessionTime
}

// IsEmpty reports whether b has no votes.
func (b *Ballot) IsEmpty() bool { return b.votes == nil }

// Cast records the vote of voter for outcome, which [State.ApplyCommand] must have allowed. Only a player's first
// vote counts.
func (b *Ballot) Cast(s *State, voter wire.MemberID, outcome string) {
	if s.Round.ResultRound == s.Round.Number {
		return
	}
	if b.votes == nil {
		*b = Ballot{round: s.Round.Number, started: s.Round.StartedAt, roster: s.Round.Roster, votes: map[wire.MemberID]string{}}
	}
	if _, voted := b.votes[voter]; !voted {
		b.votes[voter] = outcome
	}
}

// Count returns the result if the ballot has closed at now. Otherwise it returns the ballot's deadline, or
// zero if it has none yet.
func (b *Ballot) Count(now wire.SessionTime, s *State) (*wire.Result, wire.SessionTime) {
	if b.votes == nil {
		return nil, 0
	}
	missingVoteCount := 0
	for _, player := range b.roster {
		if _, voted := b.votes[player.ID]; !voted && s.Member(player.ID) != nil {
			missingVoteCount++
		}
	}
	// A minority cannot start the timeout by voting before the round is over.
	hasQuorum := len(b.votes) > missingVoteCount || len(b.votes) == missingVoteCount && s.Round.Phase == wire.InLobby
	if hasQuorum && b.deadline == 0 {
		b.deadline = now + ballotTimeout
	}
	if missingVoteCount > 0 && b.round == s.Round.Number && (b.deadline == 0 || now < b.deadline) {
		return nil, b.deadline
	}
	voterCount := len(b.votes)
	// The host must not gain a majority by kicking the members that would disagree.
	if len(b.votes) < missingVoteCount || s.hasKickOrBanSince(b.started) {
		voterCount = len(b.roster)
	}
	result := b.tallyVotes(voterCount)
	result.Origin, *b = s.Origin, Ballot{}
	return result, 0
}

// tallyVotes returns the result, which is disputed unless one outcome has more than half of voterCount
// votes.
func (b *Ballot) tallyVotes(voterCount int) *wire.Result {
	result, counts := &wire.Result{Round: b.round, Roster: b.roster, Disputed: true}, map[string]int{}
	for _, outcome := range b.votes {
		counts[outcome]++
		if 2*counts[outcome] > voterCount {
			result.Outcome, result.Disputed = outcome, false
		}
	}
	for _, player := range b.roster {
		if outcome, voted := b.votes[player.ID]; !voted {
			result.Absent = append(result.Absent, player.ID)
		} else if !result.Disputed && outcome != result.Outcome {
			result.Dissented = append(result.Dissented, player.ID)
		}
	}
	return result
}

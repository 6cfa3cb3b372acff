package session_test

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/session"
)

// An actor is one run of a game in the model. The history's mutex guards it.
type actor struct {
	*player
	history *history
	index   int

	isLeaving, hasCrashed, isPartitioned bool
	createdAt, teamChangedAt, leftAt     time.Time
	// events is all that the game has read, without the messages' data.
	events []observedEvent
	// state is the game's state while this actor hosts.
	state gameState
	// hasRequestedHandover says that Start or HandOver was called in the current epoch.
	hasRequestedHandover bool
}

type observedEvent struct {
	at    time.Time
	event session.Event
	// message is set for a reliable Message.
	message *sentMessage
}

// gameState is what the model's game publishes.
type gameState struct {
	// Version indexes the history's publications, from 1.
	Version int
	// Inputs are the messages to the host that it includes.
	Inputs []int
	// LostFrom are the members for which a host had MessagesLost.
	LostFrom []session.MemberID
}

func (a *actor) withName(options session.Options) session.Options {
	options.PlayerName = strconv.Itoa(a.index)
	return options
}

func (a *actor) runSession(s *session.Session) {
	a.Session = s
	go func() {
		for {
			event, err := s.Next(a.t.Context())
			if err != nil {
				return
			}
			a.history.mu.Lock()
			if !a.hasCrashed && !a.history.isFinished {
				a.handleEvent(event)
			}
			a.history.mu.Unlock()
		}
	}()
}

func (a *actor) isActive() bool {
	return !a.isLeaving && !a.hasCrashed && a.Me() != 0 && a.Err() == nil
}

func (a *actor) handleEvent(event session.Event) {
	h, observed := a.history, observedEvent{at: time.Now(), event: event}
	switch e := event.(type) {
	case session.Message:
		if !e.Channel.IsReliable() {
			h.checkProbe(a, time.Unix(0, int64(binary.BigEndian.Uint64(e.Data))))
			return
		}
		observed.message = h.messages[binary.BigEndian.Uint32(e.Data)]
		h.tracef(a, "reads %v", observed.message)
		h.checkArrival(a, observed.message, e)
		e.Data = nil
		observed.event = e
	case session.HostChanged:
		a.hasRequestedHandover = false
		h.tracef(a, "HostChanged to member %d in epoch %d, %s", e.Host, e.Epoch, bytes.TrimSpace(e.State))
		if e.Host == a.Me() {
			a.state = parseGameState(e.State)
			h.checkTakeover(a, e.Epoch)
			a.publishState(0)
		}
	case session.Snapshot:
		h.tracef(a, "Snapshot %s", bytes.TrimSpace(e.State))
	case session.MessagesLost:
		h.tracef(a, "%T%+v", e, e)
		a.state.LostFrom = append(a.state.LostFrom, e.From)
	case session.MemberJoined:
		h.tracef(a, "MemberJoined %d", e.Member.ID)
	case session.MemberChanged:
		h.tracef(a, "MemberChanged %d: actor %s, away %v", e.Member.ID, e.Member.Name, e.Member.Away)
	case session.MemberLeft:
		h.tracef(a, "MemberLeft %d: %v", e.Member.ID, e.Err)
	default:
		h.tracef(a, "%T%.80s", e, fmt.Sprintf("%+v", e))
	}
	a.events = append(a.events, observed)
}

func parseGameState(encoded []byte) (state gameState) {
	if encoded != nil {
		mustSucceed(json.Unmarshal(bytes.TrimSpace(encoded), &state))
	}
	return state
}

// publishState publishes the state, padded to size, if this actor hosts.
func (a *actor) publishState(size int) {
	h, state := a.history, a.state
	state.Version = len(h.publications) + 1
	encoded := mustGet(json.Marshal(state))
	if a.PublishState(padLabel(string(encoded), max(size, len(encoded)))) == nil {
		h.publications = append(h.publications, publication{a, a.Info().Epoch, a.HeldSnapshotTime(), time.Now()})
		h.tracef(a, "publishes %s in %d bytes", encoded, size)
	}
}

// sendMessage sends a reliable message, to other if route is toMember, and to team if it is toTeam.
func (a *actor) sendMessage(route modelRoute, other *actor, team string, channel punch.Channel, size int) {
	h := a.history
	m := &sentMessage{index: len(h.messages), sender: a, route: route, team: team, channel: channel, size: max(size, 4), at: time.Now()}
	data := binary.BigEndian.AppendUint32(make([]byte, 0, m.size), uint32(m.index))[:m.size]
	for _, member := range a.Members() {
		if member.ID != a.Me() && (route == toAll || route == toTeam && member.Team == team || route == toMember && member.ID == other.Me()) {
			m.recipients = append(m.recipients, h.findActor(member))
		}
	}
	var err error
	switch route {
	case toHost:
		err = a.SendToHost(data, channel)
	case toAll:
		err = a.SendToAll(data, channel)
	case toTeam:
		err = a.SendToTeam(team, data, channel)
	case toMember:
		if len(m.recipients) == 0 {
			return
		}
		err = a.SendTo(other.Me(), data, channel)
	}
	if err == nil {
		h.messages = append(h.messages, m)
		h.tracef(a, "sends %v", m)
	} else if !errors.Is(err, punch.ErrBusy) {
		h.failf(a, "send: %v", err)
	}
}

// sendProbe broadcasts the time unreliably.
func (a *actor) sendProbe() {
	mustSucceed(a.SendToAll(binary.BigEndian.AppendUint64(nil, uint64(time.Now().UnixNano())), punch.Unreliable))
}

func (a *actor) simulateCrash() {
	a.history.recordFault(a, "crash").end = time.Now()
	a.history.recordHeldSnapshots(a)
	a.hasCrashed = true
	a.blockTraffic()
}

// recordOperation records a planned operation if err is nil. isEffect recognizes the event that it causes at a member.
func (a *actor) recordOperation(err error, name string, isEffect func(session.Event) bool) {
	if h := a.history; err == nil {
		h.operations = append(h.operations, operation{a, name, time.Now(), len(h.messages), isEffect})
		h.tracef(a, "calls %s", name)
	}
}

// callOnce makes a call that only its first caller can order, since a repeated one changes nothing.
func (a *actor) callOnce(name string, call func() error, isEffect func(session.Event) bool) {
	if !slices.ContainsFunc(a.history.operations, func(o operation) bool { return o.name == name }) {
		a.recordOperation(call(), name, isEffect)
	} else if call() == nil {
		a.history.tracef(a, "repeats %s", name)
	}
}

func (a *actor) callStart() {
	round := a.Info().Round + 1
	a.hasRequestedHandover = true
	a.callOnce(fmt.Sprint("Start ", round), a.Start, func(event session.Event) bool {
		started, ok := event.(session.Started)
		return ok && started.Round == round
	})
}

func (a *actor) callBackToLobby() {
	if info := a.Info(); info.Phase != session.InLobby {
		a.callOnce(fmt.Sprint("BackToLobby ", info.Round), a.BackToLobby, func(event session.Event) bool {
			return event == session.BackInLobby{}
		})
	}
}

func (a *actor) callHandOver(successor *actor) {
	id, epoch, isFirst := successor.Me(), a.Info().Epoch, !a.hasRequestedHandover
	a.hasRequestedHandover = true
	a.recordOperation(a.HandOver(id), fmt.Sprint("HandOver to member ", id), func(event session.Event) bool {
		changed, ok := event.(session.HostChanged)
		return isFirst && ok && changed.Host == id && changed.Epoch > epoch
	})
}

func (a *actor) callKick(target *actor, ban bool) {
	call, reason := a.Kick, fmt.Sprintf("<operation %d>", len(a.history.operations))
	if ban {
		call = a.Ban
	}
	a.recordOperation(call(target.Me(), reason), fmt.Sprint("Kick of member ", target.Me()), matchReason(reason))
}

func (a *actor) callEnd() {
	reason := fmt.Sprintf("<operation %d>", len(a.history.operations))
	a.recordOperation(a.End(reason), "End", matchReason(reason))
}

func matchReason(reason string) func(session.Event) bool {
	return func(event session.Event) bool {
		switch e := event.(type) {
		case session.Ended:
			return strings.Contains(e.Err.Error(), reason)
		case session.MemberLeft:
			return strings.Contains(e.Err.Error(), reason)
		}
		return false
	}
}

func (a *actor) callLeave() {
	id, wasHost := a.Me(), a.IsHost()
	a.isLeaving, a.leftAt = true, time.Now()
	a.Leave()
	a.recordOperation(nil, "Leave", func(event session.Event) bool {
		switch e := event.(type) {
		case session.Ended:
			return wasHost && strings.Contains(e.Err.Error(), "the host left")
		case session.MemberLeft:
			return e.Member.ID == id && errors.Is(e.Err, session.ErrLeft)
		}
		return false
	})
}

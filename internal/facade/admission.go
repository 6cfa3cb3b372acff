package facade

import (
	"context"
	"errors"
	"time"

	"github.com/punchthrough-net/punchthrough/pkg/punch"
)

// A PendingAdmission is a call of [punch.Config].Admit that waits for the game's decision on an [EventKnock].
type PendingAdmission struct {
	EventQueue
	// answer records the decision. Only the first call has an effect.
	answer context.CancelCauseFunc
}

var (
	errAdmitted         = errors.New("admitted")
	errAdmissionTimeout = errors.New("the game did not answer in time")
)

func (a *PendingAdmission) String() string { return "a knock" }

// Release refuses the player with reason, unless it has been admitted.
func (a *PendingAdmission) Release(reason string) { a.answer(errors.New(reason)) }

// Admit admits the player of the [PendingAdmission] with handle, and closes handle.
func (r *Registry) Admit(handle Handle) error {
	admission, err := Find[*PendingAdmission](r, handle)
	if err != nil {
		return err
	}
	admission.answer(errAdmitted)
	return r.Close(handle, "")
}

// awaitAdmission asks the game whether peer may join. It returns nil if the game admits it within
// timeout, and otherwise the reason for the refusal.
func (e *Endpoint) awaitAdmission(peer punch.Key, timeout time.Duration) error {
	answered, answer := context.WithCancelCause(e.ctx)
	defer answer(nil)
	admission := &PendingAdmission{answer: answer}
	admission.Enqueue(NewTextEvent(EventKnock, peer.String()))
	if !e.admissions.Enqueue(Event{NewChild: func(Handle) Source { return admission }}) {
		return errAdmissionTimeout
	}
	select {
	case <-answered.Done():
	case <-time.After(timeout):
		admission.Enqueue(NewEndedEvent(&punch.RefusedError{Reason: errAdmissionTimeout.Error()}))
		return errAdmissionTimeout
	}
	if decision := context.Cause(answered); !errors.Is(decision, errAdmitted) {
		return decision
	}
	return nil
}

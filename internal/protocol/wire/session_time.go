package wire

import "time"

// This file has the session clock and the identifiers that are readings of it. The server gives each revision
// a later time than the previous one, even across a restart, so no identifier is used twice. Values of different
// types are compared through their Time or Revision methods.

// A SessionTime is a reading of the session's clock, in milliseconds since the session was created.
type SessionTime uint64

// Add returns the time that is duration after t.
func (t SessionTime) Add(duration Milliseconds) SessionTime { return t + SessionTime(duration) }

// Elapsed returns the time from the creation of the session to t.
func (t SessionTime) Elapsed() time.Duration { return Milliseconds(t).Duration() }

// Milliseconds is the wire form of a duration.
type Milliseconds uint64

// ToMilliseconds converts duration, rounding toward zero.
func ToMilliseconds(duration time.Duration) Milliseconds {
	return Milliseconds(duration.Milliseconds())
}

// Duration is the inverse of [ToMilliseconds].
func (m Milliseconds) Duration() time.Duration { return time.Duration(m) * time.Millisecond }

// A Revision identifies one version of a session's state. Its value is the time at which the server made it.
type Revision uint64

// Time returns the time at which the server made r.
func (r Revision) Time() SessionTime { return SessionTime(r) }

// An Epoch identifies one member's term as host. Its value is the revision that started the term.
type Epoch uint64

// Revision returns the revision that started e.
func (e Epoch) Revision() Revision { return Revision(e) }

// Time returns the time at which e started.
func (e Epoch) Time() SessionTime { return SessionTime(e) }

// An Incarnation identifies one run of a member's game. Its value is the revision in which that run joined.
type Incarnation uint64

// Revision returns the revision in which i joined.
func (i Incarnation) Revision() Revision { return Revision(i) }

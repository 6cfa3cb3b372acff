package punch

// Dropped counts the packets that an endpoint has thrown away.
type Dropped struct {
	// Malformed are garbage, cut short or too long.
	Malformed uint64
	// Forged failed authentication.
	Forged uint64
	// Replayed were seen before. Some are normal: while a path is suspect,
	// each packet is sent on two paths.
	Replayed uint64
	// Stray belong to no connection, or to none yet.
	Stray uint64
	// OverLimit are handshakes that came to a dedicated server faster than it takes them.
	OverLimit uint64
}

// Dropped returns the counts since Open.
func (e *Endpoint) Dropped() Dropped {
	e.engine.Lock()
	defer e.engine.Unlock()
	return Dropped(e.engine.Dropped())
}

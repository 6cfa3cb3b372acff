package natsim

// effectiveConditions returns the conditions that were set for l alone, or else symmetric. l may be nil.
func (l *linkDirection) effectiveConditions(symmetric Conditions) Conditions {
	if l == nil || l.conditions == nil {
		return symmetric
	}
	return *l.conditions
}

// replaceConditions makes c the conditions of l, and returns a function that undoes that unless a later
// call has replaced c. n.mu must be held.
func (n *Internet) replaceConditions(l *linkDirection, c Conditions) (restore func()) {
	l.conditions = &c
	return func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		if l.conditions == &c {
			l.conditions = nil
		}
	}
}

// SetRouteConditions applies c, instead of the Internet's conditions, to traffic from the site from to
// the site to, until restore is called. The reverse direction and other sites are not affected. For a
// nested site, to is the outermost site that contains it.
func (n *Internet) SetRouteConditions(from, to *Site, c Conditions) (restore func()) {
	c.mustBeValid()
	c.Delay = max(c.Delay, lanDelay)
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.replaceConditions(from.linkTo(to), c)
}

// SetUplinkConditions applies c, instead of those of [Site.SetConditions], to the traffic that leaves
// the site, until restore is called.
func (s *Site) SetUplinkConditions(c Conditions) (restore func()) {
	c.mustBeValid()
	s.net.mu.Lock()
	defer s.net.mu.Unlock()
	s.ensureAccessLink()
	return s.net.replaceConditions(s.up, c)
}

// SetDownlinkConditions is [Site.SetUplinkConditions] for the traffic that enters the site.
func (s *Site) SetDownlinkConditions(c Conditions) (restore func()) {
	c.mustBeValid()
	s.net.mu.Lock()
	defer s.net.mu.Unlock()
	s.ensureAccessLink()
	return s.net.replaceConditions(s.down, c)
}

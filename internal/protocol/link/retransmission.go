package link

// requeueInFlight queues the contents of all packets in flight for retransmission, without counting
// them as lost.
func (l *Link) requeueInFlight() {
	for r := &l.recovery; r.history != nil; r.pruneHistory() {
		l.resolvePacket(r.history.packets.itemAt(r.history.packets.start), false)
	}
}

// resolvePacket removes p from the bytes in flight. Unless acked is true, its reliable fragments,
// credit frame and close frame are scheduled for retransmission.
func (l *Link) resolvePacket(p *sentPacket, acked bool) {
	p.resolved = true
	l.recovery.congestion.bytesInFlight -= p.chargedBytes
	for i := p.firstFragment; i != p.endFragment; i++ {
		fragment := l.recovery.history.fragments.itemAt(i)
		l.out.requeueOrReleaseFragment(*fragment, acked)
		fragment.message = nil
	}
	if !acked && p.hasCredit {
		l.in.creditDue = true
	}
	if !acked && p.hasClose {
		l.closing.sent = false
	}
}

// requeueOrReleaseFragment handles the outcome of p, one transmission of a reliable fragment. If acked,
// the fragment is done, and the message is freed once all its fragments are and no packet refers to
// it. Otherwise, if no other transmission is in flight, the message is queued for retransmission,
// and writeChannel resends the fragment in a new packet.
func (o *sendBuffer) requeueOrReleaseFragment(p sentFragment, acked bool) {
	m := p.message
	switch copies := &m.fragments[p.index]; {
	case *copies == fragmentDone:
	case acked:
		o.acknowledgedBytes += uint32(len(m.dataFrame(int(p.index)).Data))
		m.markFragmentDone(int(p.index))
		if m.pendingFragments == 0 {
			o.releaseQueuedCost(m)
			o.unacked--
		}
	default:
		*copies--
		if *copies == 0 && !m.queued {
			c := o.channelOf(m)
			o.enqueueMessage(c, &c.retransmitQueue, m)
		}
	}
	m.historyReferences--
	if m.historyReferences == 0 && m.pendingFragments == 0 {
		m.returnToPool()
	}
}

// writeProbe retransmits the oldest fragments in flight in p, after a probe timeout.
func (r *lossRecovery) writeProbe(p *packetBuilder) {
	if r.history == nil {
		return
	}
	for i := r.history.fragments.start; i < p.firstFragment; i++ {
		fragment := *r.history.fragments.itemAt(i)
		if fragment.message == nil || fragment.message.fragments[fragment.index] >= maxCopies || p.containsFragment(fragment) {
			continue
		}
		if !p.fragmentFits(fragment.message, int(fragment.index)) {
			return
		}
		p.addReliableFragment(fragment.message, int(fragment.index), true)
	}
}

// writeDuplicates fills spare space in p with copies of the small reliable messages sent just
// before it.
func (r *lossRecovery) writeDuplicates(p *packetBuilder) {
	f := r.history
	if f == nil || r.duplicationPacketsLeft == 0 {
		return
	}
	f.nextToDuplicate = max(f.nextToDuplicate, f.fragments.start, max(p.firstFragment, maxDuplicatesPerPacket)-maxDuplicatesPerPacket)
	for ; f.nextToDuplicate < p.firstFragment; f.nextToDuplicate++ {
		fragment := *f.fragments.itemAt(f.nextToDuplicate)
		m := fragment.message
		if m == nil || fragment.isCopy || len(m.data) > maxDuplicateSize || m.fragments[0] != 1 {
			continue
		}
		if !p.fragmentFits(m, 0) {
			return
		}
		p.addReliableFragment(m, 0, true)
	}
}

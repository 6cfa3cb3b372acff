package link

// replayWindowSize is how far a packet number may be below the highest and still be accepted.
const replayWindowSize = 256

// A replayWindow is a set of packet numbers that keeps only the latest replayWindowSize.
type replayWindow struct {
	next uint64 // one above the highest
	bits [replayWindowSize / 64]uint64
}

// highestNumber returns the highest number added, or 0.
func (w *replayWindow) highestNumber() uint64 { return max(w.next, 1) - 1 }

func (w *replayWindow) isTooOld(n uint64) bool { return n+replayWindowSize < w.next }

func (w *replayWindow) containsNumber(n uint64) bool {
	return n < w.next && !w.isTooOld(n) && w.bits[n%replayWindowSize/64]>>(n%64)&1 != 0
}

// addNumber adds n, which must not be too old.
func (w *replayWindow) addNumber(n uint64) {
	for skipped := w.next; skipped < min(n, w.next+replayWindowSize); skipped++ {
		w.bits[skipped%replayWindowSize/64] &^= 1 << (skipped % 64)
	}
	w.bits[n%replayWindowSize/64] |= 1 << (n % 64)
	w.next = max(w.next, n+1)
}

package transfer

import "time"

const (
	initialWindow = 128 << 10
	minWindow     = 2 * chunkSize
	// maxWindow is shared by a member's downloads. A host can queue all of it.
	// It allows 100 Mbit/s at an RTT of 100 ms.
	maxWindow = 1536 << 10
	// A window doubles if it was written within fastWindowTime, and halves if that took over twice as long.
	fastWindowTime = 500 * time.Millisecond
)

// A receiveWindow is how many bytes a sender may be ahead of the receiver's writes. It follows the
// rate, so that the queues on the way hold about a second of data.
type receiveWindow struct {
	size        int64
	sampleStart time.Time
	sampleBytes int64
}

// recordWrite adjusts the window for byteCount bytes that were written at now, while downloadCount downloads share maxWindow.
func (w *receiveWindow) recordWrite(now time.Time, byteCount int64, downloadCount int) {
	w.sampleBytes += byteCount
	if w.sampleBytes >= w.size {
		if elapsed := now.Sub(w.sampleStart); elapsed < fastWindowTime {
			w.size *= 2
		} else if elapsed > 2*fastWindowTime {
			w.size /= 2
		}
		w.sampleStart, w.sampleBytes = now, 0
	}
	w.size = max(min(w.size, maxWindow/int64(downloadCount)), minWindow)
}

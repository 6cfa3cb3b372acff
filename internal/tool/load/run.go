package load

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"
)

const progressInterval = 2 * time.Second

// A Report is the result of a run.
type Report struct {
	Gauges
	Seconds float64 `json:"seconds"`
	// These are from a player's first packet to its admission.
	JoinMedianMillis float64 `json:"join_median_ms"`
	JoinP99Millis    float64 `json:"join_p99_ms"`
	// HeldBytesPerSecond is what the server sent once all had arrived.
	HeldBytesPerSecond float64 `json:"held_bytes_per_second"`
}

// Run lets a swarm arrive and stay for hold, or until ctx ends or all have
// failed. It writes a line of counts to progress every 2 s.
func Run(ctx context.Context, config Config, hold time.Duration, progress io.Writer) (Report, error) {
	if hold < 0 {
		return Report{}, fmt.Errorf("the time to stay is %v, and cannot be negative", hold)
	}
	swarm, err := Start(ctx, config)
	if err != nil {
		return Report{}, err
	}
	defer swarm.Close()
	began, gauges := time.Now(), swarm.Gauges()
	if !swarm.SharesSockets() {
		fmt.Fprintln(progress, "Each player has a socket of its own, and all have this machine's address: the server needs --max-per-ip 0.")
	}
	if gauges.Players < config.Players {
		fmt.Fprintf(progress, "Only %d sockets could be opened, so there are as many players. Raise ulimit -n, or use more machines.\n", gauges.Players)
	}

	var heldSince time.Time
	var heldFrom Flow
	for ctx.Err() == nil && gauges.Failed < gauges.Players && (heldSince.IsZero() || time.Since(heldSince) < hold) {
		before, since, pause := gauges, time.Now(), progressInterval
		if !heldSince.IsZero() {
			pause = min(pause, hold-time.Since(heldSince))
		}
		select {
		case <-ctx.Done():
		case <-time.After(pause):
		}
		gauges = swarm.Gauges()
		if heldSince.IsZero() && gauges.Waiting == 0 {
			heldSince, heldFrom = time.Now(), gauges.Received
		}
		fmt.Fprintf(progress, "%6v  %d of %d in, %d playing, %d returned, %d failed; the server sends %.1f KB/s\n",
			time.Since(began).Round(time.Second), gauges.In, gauges.Players, gauges.Playing, gauges.Returned, gauges.Failed,
			perSecond(before.Received, gauges.Received, since)/1000)
	}

	report := Report{Gauges: gauges, Seconds: time.Since(began).Seconds()}
	if !heldSince.IsZero() {
		report.HeldBytesPerSecond = perSecond(heldFrom, gauges.Received, heldSince)
	}
	if times := swarm.JoinTimes(); len(times) > 0 {
		report.JoinMedianMillis, report.JoinP99Millis = times[len(times)/2].Seconds()*1000, times[len(times)*99/100].Seconds()*1000
	}
	return report, nil
}

func perSecond(from, to Flow, since time.Time) float64 {
	return float64(to.Bytes-from.Bytes) / max(time.Since(since), time.Millisecond).Seconds()
}

// Print writes the report for people, or as one line of JSON.
func (r Report) Print(out io.Writer, asJSON bool) error {
	if asJSON {
		return json.NewEncoder(out).Encode(r)
	}
	var text strings.Builder
	fmt.Fprintf(&text, "Players:   %d of %d in, %d of them playing\n", r.In, r.Players, r.Playing)
	fmt.Fprintf(&text, "Joining:   %.1f ms at the median, %.1f ms at the 99th percentile\n", r.JoinMedianMillis, r.JoinP99Millis)
	fmt.Fprintf(&text, "Holding:   the server sent %.1f KB/s\n", r.HeldBytesPerSecond/1000)
	fmt.Fprintf(&text, "Returned:  %d after losing their link\n", r.Returned)
	fmt.Fprintf(&text, "Failed:    %d, of whom %d had had a seat\n", r.Failed, r.Lost)
	for _, reason := range slices.Sorted(maps.Keys(r.Reasons)) {
		fmt.Fprintf(&text, "%12d %q\n", r.Reasons[reason], reason)
	}
	_, err := io.WriteString(out, text.String())
	return err
}

//go:build lab && linux

package natlab

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"os"
	"os/signal"
	"syscall"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/session"
)

const (
	serverVariable, codeVariable = "NATLAB_SERVER", "NATLAB_CODE"

	ledgerTick = time.Second / 60
	// Snapshots are less frequent than messages, so a new host always needs some messages resent.
	ticksPerSnapshot = 6
	ticksPerSecond   = int(time.Second / ledgerTick)
)

// A ledger is the state of a game whose moves are numbered messages.
type ledger struct {
	// Applied counts each member's messages.
	Applied [16]uint32
	// Padding is derived from Version, so that a torn snapshot is detected.
	Version uint64
	Padding [16 << 10]byte
}

func buildPadding(version uint64) (data [16 << 10]byte) {
	var seed [32]byte
	binary.LittleEndian.PutUint64(seed[:], version)
	_, _ = rand.NewChaCha8(seed).Read(data[:]) // It cannot fail.
	return data
}

// A ledgerPlayer sends the host a reliable message every tick. As the host, it sends everyone an
// unreliable one. It prints its observations for [testMigration].
type ledgerPlayer struct {
	t *testing.T
	*session.Session
	ledger

	sent     uint32
	finished bool
	// steady counts the ticks with all members present, and sinceGap those under the second host.
	steady, sinceGap int

	lastHost     session.MemberID
	lastReceived time.Time
}

// TestSessionProgram leaves on SIGINT, and sends its last message on SIGUSR1.
func TestSessionProgram(t *testing.T) {
	url, code := os.Getenv(serverVariable), os.Getenv(codeVariable)
	if url == "" {
		t.Skip("other tests run this inside the lab")
	}
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGUSR1)
	p := &ledgerPlayer{t: t}
	var err error
	if code == "" {
		p.Session, err = session.Host(t.Context(), url, session.Options{})
	} else {
		p.Session, err = session.Join(t.Context(), url, code, session.Options{})
	}
	must(t, err)
	defer p.Close()
	fmt.Printf("member %d\njoined %s\n", p.Me(), p.Code())

	ticks := time.Tick(ledgerTick)
	for tick := 0; ; {
		for event := p.Poll(); event != nil; event = p.Poll() {
			p.handleEvent(event)
		}
		select {
		case <-p.Readable():
		case <-ticks:
			tick++
			p.runTick(tick)
		case received := <-signals:
			if received == os.Interrupt {
				return
			}
			p.finished = true
			must(t, p.SendToHost(nil, punch.Reliable))
			fmt.Println("sent", p.sent)
		}
	}
}

func (p *ledgerPlayer) runTick(tick int) {
	if !p.finished {
		p.sent++
		must(p.t, p.SendToHost(binary.LittleEndian.AppendUint32(nil, p.sent), punch.Reliable))
	}
	if p.IsHost() {
		must(p.t, p.SendToAll(make([]byte, 100), punch.Unreliable))
		p.recordHostMessage(p.Me())
		if tick%ticksPerSnapshot == 0 {
			p.Version++
			p.Padding = buildPadding(p.Version)
			var state bytes.Buffer
			must(p.t, binary.Write(&state, binary.LittleEndian, &p.ledger))
			must(p.t, p.PublishState(state.Bytes()))
		}
	}
	if len(p.Members()) == len(mixedHomes) {
		p.steady++
		if p.steady == 2*ticksPerSecond {
			fmt.Println("settled")
		}
	}
	if p.sinceGap > 0 {
		p.sinceGap++
		if p.sinceGap == ticksPerSecond {
			fmt.Println("played on")
		}
	}
}

// recordHostMessage records a message from host. At a new host's first message it prints the gap.
func (p *ledgerPlayer) recordHostMessage(host session.MemberID) {
	if p.lastHost != 0 && host != p.lastHost {
		fmt.Println("gap", time.Since(p.lastReceived))
		p.sinceGap = 1
	}
	p.lastHost, p.lastReceived = host, time.Now()
}

func (p *ledgerPlayer) handleEvent(event session.Event) {
	switch e := event.(type) {
	case session.HostChanged:
		fmt.Println("host", e.Host, "in epoch", e.Epoch)
		if e.State == nil {
			return
		}
		size, err := binary.Decode(e.State, binary.LittleEndian, &p.ledger)
		if err != nil || size != len(e.State) || p.Padding != buildPadding(p.Version) {
			fmt.Println("fault: the snapshot is damaged")
		}
		fmt.Println("restored", p.Version)
	case session.Message:
		if e.FromHost {
			p.recordHostMessage(e.From)
		} else {
			p.applyMessage(e)
		}
	case session.MessagesLost:
		fmt.Println("fault: messages lost from", e.From)
	case session.Ended:
		p.t.Fatal(e.Err)
	}
}

func (p *ledgerPlayer) applyMessage(m session.Message) {
	applied := &p.Applied[m.From]
	if len(m.Data) == 0 {
		fmt.Println("applied", m.From, *applied)
		return
	}
	*applied++
	if number := binary.LittleEndian.Uint32(m.Data); number != *applied {
		fmt.Printf("fault: message %d from member %d came in place of %d\n", number, m.From, *applied)
	}
}

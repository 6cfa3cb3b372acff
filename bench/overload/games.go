//go:build linux

package main

import (
	"bufio"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"sync/atomic"
	"time"

	"github.com/punchthrough-net/punchthrough/bench/internal/measure"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/session"
)

const (
	tickRate, messageSize = 60, 100
	sessionSize           = 8
	// echoTimeout is how long a report waits for the last echoes. A later one counts as lost.
	echoTimeout  = time.Second
	relayTimeout = 30 * time.Second
)

// The commands of the games' process. Each is one line, and has one line in response.
const (
	commandAddPair    = "pair"
	commandAddSession = "session"
	commandMark       = "mark"
	commandReport     = "report"
)

// games is the process that plays the relayed games. It has a higher priority than the simulated
// players, which would otherwise add their delay to its round trips.
type games struct{ measure.Process }

func startGames(url string) games {
	return games{measure.Start(exec.Command("nice", "-n", "-20", measure.Must(os.Executable()), "-play", url))}
}

func (g games) sendCommand(command string) string {
	measure.Must(fmt.Fprintln(g.In, command))
	return g.Line()
}

// readReport returns the results since the last commandMark.
func (g games) readReport() (r report) {
	measure.Check(json.Unmarshal([]byte(g.sendCommand(commandReport)), &r))
	return r
}

// A playerSet is the state of the games' process. Every player uses the SDK with RelayOnly.
type playerSet struct {
	url string
	log echoLog
	// deposedCount counts the host changes that members have seen, and lostCount the members that were away, left or ended.
	deposedCount, lostCount atomic.Int64
}

// playGames runs the games' process against the server at url, until standard input ends.
func playGames(url string) {
	p := &playerSet{url: url}
	for input := bufio.NewScanner(os.Stdin); input.Scan(); {
		var r report
		switch input.Text() {
		case commandAddPair:
			p.addPair()
		case commandAddSession:
			p.addSession()
		case commandMark:
			p.log.markStart()
		case commandReport:
			end := time.Now()
			time.Sleep(echoTimeout)
			r = p.log.buildReport(end)
			r.DeposedCount, r.LostCount = p.deposedCount.Load(), p.lostCount.Load()
		}
		measure.Check(json.NewEncoder(os.Stdout).Encode(r))
	}
}

// startFlow calls send with a new message tickRate times a second.
func (p *playerSet) startFlow(send func(message []byte) error) {
	flow := p.log.addFlow()
	go func() {
		message := make([]byte, messageSize)
		for range time.Tick(time.Second / tickRate) {
			binary.BigEndian.PutUint64(message, p.log.recordSend(flow))
			_ = send(message) // a message that was not sent counts as lost
		}
	}()
}

func waitForRelay(getPath func() punch.Path) {
	for deadline := time.Now().Add(relayTimeout); getPath() != punch.Relay; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			measure.Check(errors.New("a game has not reached the relay"))
		}
	}
}

// addPair starts a game of two players, whose host echoes each message of the other.
func (p *playerSet) addPair() {
	ctx, config := context.Background(), punch.Config{RelayOnly: true}
	listener := measure.Must(measure.Must(punch.Open(p.url, config)).Host(ctx))
	joiner := measure.Must(measure.Must(punch.Open(p.url, config)).Dial(ctx, listener.Code()))
	host := measure.Must(listener.Accept(ctx))
	receiveAll := func(conn *punch.Conn, handle func([]byte)) {
		for message, err := conn.Receive(ctx); err == nil; message, err = conn.Receive(ctx) {
			handle(message.Data)
		}
		p.lostCount.Add(1)
	}
	go receiveAll(host, func(data []byte) { _ = host.TrySend(data, punch.Unreliable) })
	go receiveAll(joiner, p.log.recordEcho)
	waitForRelay(joiner.Path)
	p.startFlow(func(message []byte) error { return joiner.TrySend(message, punch.Unreliable) })
}

// addSession starts a round of sessionSize players, whose host echoes each message of the others.
func (p *playerSet) addSession() {
	ctx, options := context.Background(), session.Options{Endpoint: punch.Config{RelayOnly: true}, MaxPlayers: sessionSize}
	host := measure.Must(session.Host(ctx, p.url, options))
	go p.handleEvents(host, host.Me())
	for range sessionSize - 1 {
		member := measure.Must(session.Join(ctx, p.url, host.Code(), options))
		go p.handleEvents(member, host.Me())
		waitForRelay(func() punch.Path {
			stats, _ := member.Stats(host.Me())
			return stats.Path
		})
		p.startFlow(func(message []byte) error { return member.SendToHost(message, punch.Unreliable) })
	}
	measure.Check(host.Start())
}

func (p *playerSet) handleEvents(s *session.Session, firstHost session.MemberID) {
	for event := range s.Events() {
		switch event := event.(type) {
		case session.Message:
			if event.ToHost {
				_ = s.SendTo(event.From, event.Data, punch.Unreliable)
			} else {
				p.log.recordEcho(event.Data)
			}
		case session.HostChanged:
			if event.Host != firstHost {
				p.deposedCount.Add(1)
			}
		case session.MemberChanged:
			if event.Member.Away {
				p.lostCount.Add(1)
			}
		case session.MemberLeft, session.Ended:
			p.lostCount.Add(1)
		}
	}
}

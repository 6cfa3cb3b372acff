// Member is a member of a session, natively or in a browser. It sends numbered reliable messages to the host
// and to everyone, and prints a line that starts with "fault" if any arrives twice or out of order.
package main

import (
	"context"
	"encoding/binary"
	"encoding/hex"
	"flag"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/session"
)

const (
	tickInterval = 50 * time.Millisecond
	// Snapshots are less frequent than messages, so a new host always needs some messages resent.
	ticksPerSnapshot, ticksPerStatus = 4, 5
)

// messageCounts holds a number of messages for each member ID.
type messageCounts [8]uint32

type member struct {
	*session.Session
	sentCount uint32
	// applied is the game's state, and received counts the messages to everyone.
	applied, received messageCounts
}

func main() {
	log.SetFlags(0)
	log.SetOutput(os.Stdout)
	log.SetPrefix("error ")
	serverURL := flag.String("server", "", "the server's URL")
	code := flag.String("code", "", "the session to join; without one, list the sessions and quick-match")
	identity := flag.String("identity", "", "a saved identity, in hexadecimal")
	isSilent := flag.Bool("silent", false, "send no messages")
	leavesOnPageHide := flag.Bool("leave", false, "leave when the page closes")
	hostTimeout := flag.Duration("host-timeout", 4*time.Second, "that of a new session; long, so that a busy machine causes no migration")
	flag.BoolFunc("no-webrtc", "remove RTCPeerConnection from the page", removeWebRTC)
	flag.Parse()

	s, err := joinSession(*serverURL, *code, *identity, *hostTimeout)
	if err != nil {
		log.Fatal(err)
	}
	if *leavesOnPageHide {
		onPageHide(s.LeaveNow)
	}
	reportThrottling()
	fmt.Println("member", s.Me())
	fmt.Println("joined", s.Code())
	m := &member{Session: s}
	ticks := time.Tick(tickInterval)
	for tick := 0; ; {
		for event := s.Poll(); event != nil; event = s.Poll() {
			m.handleEvent(event)
		}
		select {
		case <-s.Readable():
		case <-ticks:
			tick++
			if !*isSilent {
				m.runTick(tick)
			}
		}
	}
}

func joinSession(serverURL, code, identity string, hostTimeout time.Duration) (*session.Session, error) {
	config := punch.Config{Game: "member", JoinTimeout: time.Minute}
	if saved, _ := hex.DecodeString(identity); len(saved) > 0 {
		if err := config.Identity.UnmarshalBinary(saved); err != nil {
			return nil, err
		}
	}
	client, err := session.Open(serverURL, config)
	if err != nil {
		return nil, err
	}
	ctx := context.Background()
	if code != "" {
		return client.Join(ctx, code, session.Options{})
	}
	page, err := client.List(ctx, session.Query{})
	if err != nil {
		return nil, err
	}
	fmt.Println("listed", page.Total)
	return client.QuickMatch(ctx, session.Options{HostChoice: session.BySeniority, HostTimeout: hostTimeout})
}

func (m *member) runTick(tick int) {
	m.sentCount++
	number := binary.BigEndian.AppendUint32(nil, m.sentCount)
	reportFault(m.SendToHost(number, punch.Reliable))
	reportFault(m.SendToAll(number, punch.Reliable))
	if m.IsHost() && tick%ticksPerSnapshot == 0 {
		state, _ := binary.Append(nil, binary.BigEndian, m.applied)
		reportFault(m.PublishState(state))
	}
	if tick%ticksPerStatus == 0 {
		fmt.Printf(`status {"Sent":%d,"Applied":%s,"Received":%s}`+"\n", m.sentCount, m.applied, m.received)
	}
}

// String formats c as a JSON array.
func (c messageCounts) String() string {
	text := []byte("[")
	for _, count := range c {
		text = fmt.Appendf(text, "%d,", count)
	}
	return string(text[:len(text)-1]) + "]"
}

func (m *member) handleEvent(event session.Event) {
	switch e := event.(type) {
	case session.HostChanged:
		fmt.Println("host", e.Host)
		if e.State != nil {
			_, err := binary.Decode(e.State, binary.BigEndian, &m.applied)
			reportFault(err)
			fmt.Println("restored")
		}
	case session.Message:
		m.checkMessage(e)
	case session.MessagesLost:
		fmt.Println("lost", e.From)
	case session.MemberJoined:
		fmt.Println("arrived", e.Member.ID)
	case session.MemberChanged:
		if e.Member.Away {
			fmt.Println("away", e.Member.ID)
		}
	case session.MemberLeft:
		fmt.Println("left", e.Member.ID, e.Err)
	case session.Ended:
		log.Fatal(e.Err)
	}
}

// checkMessage counts message. The first to everyone may have any number, since its sender may have joined first.
func (m *member) checkMessage(message session.Message) {
	count, number := &m.received[message.From], binary.BigEndian.Uint32(message.Data)
	if message.ToHost {
		count = &m.applied[message.From]
	}
	if number != *count+1 && (message.ToHost || *count > 0) {
		fmt.Printf("fault: message %d from member %d follows %d; to the host: %v\n", number, message.From, *count, message.ToHost)
	}
	*count = number
}

func reportFault(err error) {
	if err != nil {
		fmt.Println("fault:", err)
	}
}

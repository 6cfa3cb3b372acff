package session_test

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/pkg/natsim"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/session"
)

func generateContent(size int) []byte {
	content := make([]byte, size)
	mustGet(rand.NewChaCha8([32]byte{}).Read(content))
	return content
}

func wrapContent(content []byte) session.File {
	return session.File{Name: "map.bin", Content: bytes.NewReader(content), Size: int64(len(content))}
}

// newTransferGroup returns a host and size-1 members, each with 10 ms of delay and a link of bitsPerSecond.
func (w world) newTransferGroup(size, bitsPerSecond int, options session.Options) []*player {
	players := w.newGroup(size, options)
	for _, p := range players {
		p.setBandwidth(bitsPerSecond)
	}
	return players
}

func (p *player) setBandwidth(bitsPerSecond int) {
	p.limitUplink(bitsPerSecond, 10*time.Millisecond)
}

// acceptNextOffer accepts the player's next offer into writer.
func (p *player) acceptNextOffer(writer io.Writer) session.FileOffered {
	p.t.Helper()
	offer := waitForEvent[session.FileOffered](p)
	mustSucceed(p.AcceptFileInto(offer.Transfer, writer))
	return offer
}

// expectTransferEnd requires that the player's next TransferEnded matches kind, which may be nil, and has words.
func (p *player) expectTransferEnd(kind error, words ...string) {
	p.t.Helper()
	expectError(p.t, waitForEvent[session.TransferEnded](p).Err, kind, words...)
}

func listDirectory(directory string) (names []string) {
	for _, entry := range mustGet(os.ReadDir(directory)) {
		names = append(names, entry.Name())
	}
	return names
}

// A transferRecord is what one player has seen while a file and a game's messages were sent.
type transferRecord struct {
	endedAfter map[session.MemberID]time.Duration
	progress   map[session.MemberID][]int64
	delays     []time.Duration
}

// recordTransfer accepts each offer, and reads events until a file has no transfer left. Each message has its send time since start.
func (p *player) recordTransfer(start time.Time) transferRecord {
	record := transferRecord{endedAfter: map[session.MemberID]time.Duration{}, progress: map[session.MemberID][]int64{}}
	for event := range p.Events() {
		switch e := event.(type) {
		case session.FileOffered:
			mustSucceed(p.AcceptFileInto(e.Transfer, io.Discard))
		case session.TransferProgress:
			record.progress[e.Member] = append(record.progress[e.Member], e.Bytes)
		case session.Message:
			record.delays = append(record.delays, time.Since(start)-time.Duration(binary.BigEndian.Uint64(e.Data)))
		case session.MemberLeft, session.HostChanged:
			p.t.Errorf("member %d got %#v", p.Me(), e)
		case session.TransferEnded:
			if e.Err != nil {
				p.t.Errorf("member %d: %v", p.Me(), e.Err)
			}
			record.endedAfter[e.Member] = time.Since(start)
			if e.Remaining == 0 {
				return record
			}
		}
	}
	return record
}

// broadcastFile has players[0] send everyone a file of size bytes, and meanwhile a message every 20 ms.
func broadcastFile(players []*player, size int) []transferRecord {
	sender, start, records := players[0], time.Now(), make([]transferRecord, len(players))
	mustGet(sender.SendFileToAll(wrapContent(generateContent(size))))
	var readers sync.WaitGroup
	for index, p := range players {
		readers.Go(func() { records[index] = p.recordTransfer(start) })
	}
	go func() {
		for sleepContext(sender.t.Context(), 20*time.Millisecond) {
			_ = sender.SendToAll(binary.BigEndian.AppendUint64(nil, uint64(time.Since(start))), punch.Reliable)
		}
	}()
	readers.Wait()
	return records
}

func TestFileThatFillsSlowUplinkCausesNoMigrationOrBacklog(t *testing.T) {
	for name, test := range map[string]struct{ senderIndex, slowIndex int }{"host": {0, 0}, "member": {5, 5}, "forwarding host": {5, 0}} {
		t.Run(name, func(t *testing.T) {
			runScenario(t, 9, func(t *testing.T, w world) {
				players := w.newTransferGroup(6, 100e6, session.Options{})
				players[test.slowIndex].setBandwidth(2e6)
				players[0], players[test.senderIndex] = players[test.senderIndex], players[0]
				for _, record := range broadcastFile(players, 600e3)[1:] {
					slices.Sort(record.delays)
					median, p99 := record.delays[len(record.delays)/2], record.delays[len(record.delays)*99/100]
					t.Logf("%v, message delay minimum %v, median %v, p99 %v", record.endedAfter, record.delays[0], median, p99)
					if waited := p99 - record.delays[0]; waited > 300*time.Millisecond {
						t.Errorf("messages waited %v at p99; expected at most 300ms", waited)
					}
				}
			})
		})
	}
}

func TestFileTransferKeepsItsRateWhenPathDelayVariesOrRises(t *testing.T) {
	for name, conditions := range map[string]natsim.Conditions{
		"jitter":     {BitsPerSecond: 4e6, Delay: 10 * time.Millisecond, Jitter: 40 * time.Millisecond},
		"more delay": {BitsPerSecond: 4e6, Delay: 50 * time.Millisecond},
	} {
		t.Run(name, func(t *testing.T) {
			runScenario(t, 11, func(t *testing.T, w world) {
				players := w.newTransferGroup(2, 4e6, session.Options{})
				time.AfterFunc(time.Second, func() { players[1].machine.Site().SetConditions(conditions) })
				// The file's bytes alone take 6 s.
				elapsed := broadcastFile(players, 3e6)[0].endedAfter[players[1].Me()]
				if elapsed > 25*time.Second {
					t.Errorf("the transfer took %v; expected at most 25s", elapsed)
				}
			})
		})
	}
}

func TestFileOf30MBReachesEachMemberAtItsOwnPaceWithoutDelayingMessages(t *testing.T) {
	runScenario(t, 1, func(t *testing.T, w world) {
		const size = 30e6
		players := w.newTransferGroup(4, 100e6, session.Options{})
		host, slow := players[0], players[3]
		slow.setBandwidth(10e6)
		records := broadcastFile(players, size)
		for index, p := range players[1:] {
			record, elapsed := records[index+1], records[0].endedAfter[p.Me()]
			slices.Sort(record.delays)
			median, p99 := record.delays[len(record.delays)/2], record.delays[len(record.delays)*99/100]
			idle := record.delays[0]
			t.Logf("member %d: %v, message delay minimum %v, median %v, p99 %v", p.Me(), elapsed, idle, median, p99)
			// The slow link needs 24 s for the file's bytes alone, and the host's uplink 4.8 s for two copies.
			if limit := map[bool]time.Duration{true: 32 * time.Second, false: 10 * time.Second}[p == slow]; elapsed > limit {
				t.Errorf("member %d had the file after %v; expected at most %v", p.Me(), elapsed, limit)
			}
			if median-idle > 50*time.Millisecond || p99-idle > 150*time.Millisecond {
				t.Errorf("member %d: messages waited %v, and %v at p99; expected at most 50ms and 150ms", p.Me(), median-idle, p99-idle)
			}
			for _, progress := range [][]int64{record.progress[host.Me()], records[0].progress[p.Me()]} {
				if len(progress) < 10 || !slices.IsSorted(progress) || progress[len(progress)-1] != size {
					t.Errorf("member %d: the progress is %v", p.Me(), progress)
				}
			}
		}
	})
}

func TestFileTransferBetweenUnlinkedMembersSurvivesChangeOfHost(t *testing.T) {
	for name, changeHost := range map[string]func(host, successor *player){
		"crash":    func(host, _ *player) { host.blockTraffic() },
		"handover": func(host, successor *player) { mustSucceed(host.HandOver(successor.Me())) },
	} {
		t.Run(name, func(t *testing.T) {
			runScenario(t, 2, func(t *testing.T, w world) {
				players := w.newTransferGroup(5, 4e6, session.Options{HostChoice: session.BySeniority})
				sender, receiver, content := players[3], players[4], generateContent(2e6)
				if _, isLinked := sender.Stats(receiver.Me()); isLinked {
					t.Fatal("the two members have a link")
				}
				var received bytes.Buffer
				mustGet(sender.SendFileTo(receiver.Me(), wrapContent(content)))
				offer := receiver.acceptNextOffer(&received)
				if expected := (session.FileOffered{Transfer: 1, From: sender.Me(), Name: "map.bin", Size: 2e6, SHA256: sha256.Sum256(content)}); offer != expected {
					t.Errorf("the offer is %+v; expected %+v", offer, expected)
				}
				time.Sleep(time.Second)
				changeHost(players[0], players[1])
				waitForEvent[session.HostChanged](receiver)
				receiver.expectTransferEnd(nil)
				sender.expectTransferEnd(nil)
				if !bytes.Equal(received.Bytes(), content) {
					t.Errorf("the %d received bytes differ from the content", received.Len())
				}
			})
		})
	}
}

func TestFileTransferSurvivesLossAndOutageInStarAndMesh(t *testing.T) {
	for _, isMesh := range []bool{false, true} {
		runScenario(t, 3, func(t *testing.T, w world) {
			players := w.newGroup(3, session.Options{Mesh: isMesh})
			sender, receiver, content := players[1], players[2], generateContent(1e6)
			receiver.machine.Site().SetConditions(natsim.Conditions{BitsPerSecond: 2e6, Loss: 0.03, Reorder: 0.03, Duplicate: 0.03})
			var received bytes.Buffer
			mustGet(sender.SendFileTo(receiver.Me(), wrapContent(content)))
			receiver.acceptNextOffer(&received)
			time.Sleep(time.Second)
			restore := receiver.blockTraffic()
			time.Sleep(20 * time.Second)
			restore()
			receiver.expectTransferEnd(nil)
			sender.expectTransferEnd(nil)
			if !bytes.Equal(received.Bytes(), content) {
				t.Errorf("the %d received bytes differ from the content", received.Len())
			}
		})
	}
}

func TestInterruptedFileTransferEndsOnBothSidesAndKeepsExistingFile(t *testing.T) {
	type transfer struct {
		sender, receiver *player
		sent, offered    session.TransferID
		content          []byte
	}
	for name, test := range map[string]struct {
		interrupt func(transfer)
		expected  error
		word      string
	}{
		"the sender cancels":   {func(x transfer) { mustSucceed(x.sender.CancelTransfer(x.sent)) }, session.ErrTransferCancelled, "cancelled"},
		"the receiver cancels": {func(x transfer) { mustSucceed(x.receiver.CancelTransfer(x.offered)) }, session.ErrTransferCancelled, "cancelled"},
		"the sender leaves":    {func(x transfer) { x.sender.Leave() }, session.ErrTransferFailed, "left the session"},
		"the receiver leaves":  {func(x transfer) { x.receiver.Leave() }, session.ErrTransferFailed, "left the session"},
		"the content changes":  {func(x transfer) { x.content[len(x.content)-1]++ }, session.ErrTransferFailed, "SHA-256"},
	} {
		t.Run(name, func(t *testing.T) {
			runScenario(t, 4, func(t *testing.T, w world) {
				players, directory := w.newTransferGroup(3, 4e6, session.Options{}), t.TempDir()
				x, path := transfer{sender: players[1], receiver: players[2], content: generateContent(1e6)}, filepath.Join(directory, "save")
				mustSucceed(os.WriteFile(path, []byte("previous"), 0o600))
				x.sent = mustGet(x.sender.SendFileTo(x.receiver.Me(), wrapContent(x.content)))
				x.offered = waitForEvent[session.FileOffered](x.receiver).Transfer
				mustSucceed(x.receiver.AcceptFile(x.offered, path))
				waitForEvent[session.TransferProgress](x.sender)
				test.interrupt(x)
				x.sender.expectTransferEnd(test.expected, test.word)
				x.receiver.expectTransferEnd(test.expected, test.word)
				x.receiver.Close()
				if names, data := listDirectory(directory), mustGet(os.ReadFile(path)); len(names) != 1 || string(data) != "previous" {
					t.Errorf("the directory has %q, and the file %.20q", names, data)
				}
			})
		})
	}
}

func TestEachReceiverOfFileDecidesAlone(t *testing.T) {
	runScenario(t, 5, func(t *testing.T, w world) {
		players := w.newGroup(5, session.Options{})
		sender, accepts, declines, ignores, cancelled := players[1], players[0], players[2], players[3], players[4]
		id := mustGet(sender.SendFileToAll(wrapContent(nil)))
		accepts.acceptNextOffer(io.Discard)
		mustSucceed(declines.CancelTransfer(waitForEvent[session.FileOffered](declines).Transfer))
		offer := waitForEvent[session.FileOffered](cancelled)
		mustSucceed(sender.CancelTransferTo(id, cancelled.Me()))
		time.Sleep(3 * time.Minute)
		expectError(t, cancelled.AcceptFileInto(offer.Transfer, io.Discard), session.ErrNotAllowed)
		ends := filterEvents[session.TransferEnded](sender.drainEvents())
		for p, expected := range map[*player]error{accepts: nil, declines: session.ErrFileDeclined, ignores: session.ErrTransferFailed, cancelled: session.ErrTransferCancelled} {
			p.expectTransferEnd(expected)
			expectError(t, ends[slices.IndexFunc(ends, func(e session.TransferEnded) bool { return e.Member == p.Me() })].Err, expected)
		}
		if len(ends) != 4 || ends[0].Remaining != 3 || ends[3].Remaining != 0 {
			t.Errorf("the sender's events are %+v", ends)
		}
	})
}

// A countingReader has only zeros. It counts the bytes that are read, and fails after failAfter of them.
type countingReader struct {
	byteCount atomic.Int64
	failAfter int64
}

func (r *countingReader) ReadAt(buffer []byte, _ int64) (int, error) {
	clear(buffer)
	if r.byteCount.Add(int64(len(buffer))) > r.failAfter {
		return 0, fs.ErrPermission
	}
	return len(buffer), nil
}

func TestBlockedWriterPausesSenderAndIOErrorsReachBothSides(t *testing.T) {
	runScenario(t, 6, func(t *testing.T, w world) {
		const size = 4 << 20
		players := w.newGroup(2, session.Options{})
		sender, receiver, source := players[0], players[1], &countingReader{failAfter: 2 * size}
		reader, writer := io.Pipe()
		mustGet(sender.SendFileTo(receiver.Me(), session.File{Content: source, Size: size}))
		receiver.acceptNextOffer(writer)
		time.Sleep(3 * time.Minute)
		if sent := source.byteCount.Load() - size; sent != 128<<10 {
			t.Errorf("%d bytes were read for a receiver that writes nothing; expected its initial window", sent)
		}
		reader.Close()
		receiver.expectTransferEnd(io.ErrClosedPipe)
		sender.expectTransferEnd(session.ErrTransferFailed, "cannot read or write")

		mustGet(sender.SendFileTo(receiver.Me(), session.File{Content: &countingReader{failAfter: size + 1}, Size: size}))
		receiver.acceptNextOffer(io.Discard)
		sender.expectTransferEnd(fs.ErrPermission)
		receiver.expectTransferEnd(session.ErrTransferFailed, "cannot read or write")

		mustGet(sender.SendFileTo(receiver.Me(), session.File{Content: strings.NewReader("short"), Size: 6}))
		sender.expectTransferEnd(io.ErrUnexpectedEOF)
	})
}

func TestMostFilesAtOnceArriveAndOneMoreIsRefused(t *testing.T) {
	runScenario(t, 7, func(t *testing.T, w world) {
		players := w.newTransferGroup(3, 20e6, session.Options{})
		sender, receiver, file := players[1], players[2], wrapContent(generateContent(400e3))
		for range session.MaxTransfers {
			mustGet(sender.SendFileTo(receiver.Me(), file))
		}
		_, err := sender.SendFileTo(receiver.Me(), file)
		expectError(t, err, punch.ErrBusy, "8 transfers")
		time.Sleep(propagationDelay)
		for _, offer := range filterEvents[session.FileOffered](receiver.drainEvents()) {
			mustSucceed(receiver.AcceptFileInto(offer.Transfer, io.Discard))
		}
		for range session.MaxTransfers {
			sender.expectTransferEnd(nil)
		}
		mustGet(sender.SendFileTo(receiver.Me(), file))
	})
}

func TestInvalidFileTransferCallsNameTheirCause(t *testing.T) {
	runScenario(t, 8, func(t *testing.T, w world) {
		players, directory := w.newGroup(2, session.Options{}), t.TempDir()
		sender, receiver, content := players[0], players[1], strings.NewReader("text")
		for word, file := range map[string]session.File{
			"exactly one":        {},
			"not a regular file": {Path: directory},
			"missing":            {Path: filepath.Join(directory, "missing")},
			"-1 bytes":           {Content: content, Size: -1},
			"4294967297 bytes":   {Content: content, Size: session.MaxFileSize + 1},
			"256 bytes":          {Content: content, Name: strings.Repeat("n", session.MaxFileNameLength+1)},
		} {
			_, err := sender.SendFileToAll(file)
			expectError(t, err, session.ErrInvalid, word)
		}
		file := session.File{Name: "../..\\C:\x1b[2J", Content: content, Size: 4}
		for _, id := range []session.MemberID{0, sender.Me(), 99} {
			_, err := sender.SendFileTo(id, file)
			expectError(t, err, session.ErrNotAllowed)
		}
		expectError(t, sender.CancelTransfer(1), session.ErrNotAllowed)

		mustGet(sender.SendFileTo(receiver.Me(), file))
		offer := waitForEvent[session.FileOffered](receiver)
		if offer.Name != ".._.._C_\uFFFD[2J" {
			t.Errorf("the name is %q", offer.Name)
		}
		for _, path := range []string{"", directory, filepath.Join(directory, "missing", "file")} {
			expectError(t, receiver.AcceptFile(offer.Transfer, path), session.ErrInvalid)
		}
		mustSucceed(receiver.AcceptFile(offer.Transfer, filepath.Join(directory, "file")))
		if err := receiver.AcceptFile(offer.Transfer, filepath.Join(directory, "again")); !errors.Is(err, session.ErrNotAllowed) {
			t.Errorf("a second AcceptFile returned %v", err)
		}
		receiver.expectTransferEnd(nil)
		if names := listDirectory(directory); !slices.Equal(names, []string{"file"}) {
			t.Errorf("the directory has %q", names)
		}
	})
}

func TestReceiverEnforcesLimitsOnOffersOfFiles(t *testing.T) {
	runScenario(t, 10, func(t *testing.T, w world) {
		players := w.newGroup(2, session.Options{})
		sender, receiver := players[1], players[0]
		sendRaw := func(kind byte, id, offset, size uint64, body []byte) {
			message := binary.BigEndian.AppendUint64(append(wire.Envelope{Route: wire.RouteTransfer}.Append(nil), kind, 0), id)
			message = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(append(message, 0, 0, 0, 0), offset), size)
			sender.SendRaw(wire.Reliable, append(message, body...))
		}
		const offer, data = 0, 1
		sendRaw(offer, 999, 0, uint64(session.MaxFileSize)+1, make([]byte, sha256.Size))
		for id := range uint64(100) {
			sendRaw(offer, id, 0, 1e9, append(make([]byte, sha256.Size), "../name"...))
			sendRaw(data, id, 0, 0, []byte("unrequested"))
		}
		time.Sleep(propagationDelay)
		events := receiver.drainEvents()
		offers := filterEvents[session.FileOffered](events)
		if len(filterEvents[session.TransferProgress](events)) > 0 || len(offers) == 0 || offers[0].Name != ".._name" || offers[0].Size != 1e9 {
			t.Fatalf("the events are %+v", events)
		}
		if len(offers) != session.MaxTransfers {
			t.Errorf("there are %d offers; expected %d", len(offers), session.MaxTransfers)
		}
	})
}

func TestFilesThatWaitForSlowUplinkDoNotTimeOut(t *testing.T) {
	runScenario(t, 1, func(t *testing.T, w world) {
		players := w.newTransferGroup(4, 50e6, session.Options{})
		sender, receivers := players[3], players[:3]
		sender.setBandwidth(128e3)
		for range session.MaxTransfers {
			mustGet(sender.SendFileToAll(wrapContent(generateContent(100e3))))
		}
		for _, receiver := range receivers {
			for range session.MaxTransfers {
				receiver.acceptNextOffer(io.Discard)
			}
		}
		for range session.MaxTransfers * len(receivers) {
			for event := range sender.Events() {
				if ended, isEnded := event.(session.TransferEnded); isEnded {
					expectError(t, ended.Err, nil)
					break
				}
			}
		}
	})
}

func TestFileTransferSucceedsOnBothSidesWhenOneClosesAtItsEnd(t *testing.T) {
	for name, closerIndex := range map[string]int{"sender": 0, "receiver": 1} {
		t.Run(name, func(t *testing.T) {
			runScenario(t, 1, func(_ *testing.T, w world) {
				players := w.newGroup(5, session.Options{HostChoice: session.BySeniority})
				players[0].machine.Site().SetConditions(natsim.Conditions{Delay: 60 * time.Millisecond}) // the server is faster than the host
				pair := players[3:]
				mustGet(pair[0].SendFileTo(pair[1].Me(), wrapContent(generateContent(50e3))))
				pair[1].acceptNextOffer(io.Discard)
				pair[closerIndex].expectTransferEnd(nil)
				pair[closerIndex].Close()
				pair[1-closerIndex].expectTransferEnd(nil)
			})
		})
	}
}

func TestTransferResultMatchesDestinationWhenSessionEndsAtLastByte(t *testing.T) {
	runScenario(t, 1, func(t *testing.T, w world) {
		players := w.newGroup(6, session.Options{})
		for _, receiver := range players[1:] {
			directory := t.TempDir()
			mustGet(players[0].SendFileTo(receiver.Me(), wrapContent(generateContent(1000))))
			mustSucceed(receiver.AcceptFile(waitForEvent[session.FileOffered](receiver).Transfer, filepath.Join(directory, "map")))
			waitForEvent[session.TransferProgress](receiver)
			receiver.EndNow(session.ErrKicked)
			err := waitForEvent[session.TransferEnded](receiver).Err
			receiver.Close()
			if names := listDirectory(directory); (err == nil) != slices.Equal(names, []string{"map"}) {
				t.Errorf("the transfer ended with %v, and the directory has %q", err, names)
			}
		}
	})
}

func TestAcceptFileRemovesOnlyAbandonedTemporaryFiles(t *testing.T) {
	runScenario(t, 1, func(t *testing.T, w world) {
		const abandoned, inUse, unrelated = ".punch-AAAAAAAAAAAAAAAAAAAAAAAAAA.part", ".punch-BBBBBBBBBBBBBBBBBBBBBBBBBB.part", ".punch-notes.part"
		players, directory := w.newGroup(2, session.Options{}), t.TempDir()
		for name, age := range map[string]time.Duration{abandoned: 2 * time.Hour, inUse: time.Minute, unrelated: 2 * time.Hour} {
			mustSucceed(os.WriteFile(filepath.Join(directory, name), nil, 0o600))
			mustSucceed(os.Chtimes(filepath.Join(directory, name), time.Time{}, time.Now().Add(-age)))
		}
		mustGet(players[0].SendFileTo(players[1].Me(), wrapContent(generateContent(1000))))
		mustSucceed(players[1].AcceptFile(waitForEvent[session.FileOffered](players[1]).Transfer, filepath.Join(directory, "map")))
		players[1].expectTransferEnd(nil)
		if actual, expected := listDirectory(directory), []string{inUse, unrelated, "map"}; !slices.Equal(actual, expected) {
			t.Errorf("the directory has %q; expected %q", actual, expected)
		}
	})
}

func TestAcceptFileRefusesUnusableNameAndKeepsOffer(t *testing.T) {
	runScenario(t, 1, func(t *testing.T, w world) {
		players, directory := w.newGroup(2, session.Options{}), t.TempDir()
		mustGet(players[0].SendFileToAll(wrapContent(nil)))
		id := waitForEvent[session.FileOffered](players[1]).Transfer
		for _, name := range []string{strings.Repeat("a", session.MaxFileNameLength) + ".map", "a\x00b"} {
			expectError(t, players[1].AcceptFile(id, filepath.Join(directory, name)), session.ErrInvalid)
		}
		mustSucceed(players[1].AcceptFile(id, filepath.Join(directory, "empty")))
		players[1].expectTransferEnd(nil)
		if names := listDirectory(directory); !slices.Equal(names, []string{"empty"}) {
			t.Errorf("the directory has %q", names)
		}
	})
}

package relay

import (
	"bytes"
	"errors"
	"net/netip"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/pion/stun/v4"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/internal/server/access"
)

var (
	serviceRoot = [32]byte{1}
	// testPlayer's address is the one that the rendezvous server saw, and not the one that the relay sees.
	testPlayer = access.Player{Key: wire.Key{7}, Subject: "1042", Addr: netip.MustParseAddr("2001:db8::1")}
)

func (p *testClient) asRevocablePlayer(root [32]byte) *testClient {
	p.username, p.password = RevocableCredentials(secret, "game", root, testPlayer, time.Now().Add(time.Hour))
	return p
}

func listBans(targets ...access.Target) *BanList {
	return NewBanList(serviceRoot, slices.Values(targets))
}

// sendBanList transfers list from p, in requests dated sentAt.
func (p *testClient) sendBanList(sender *BanSender, sentAt time.Time, list *BanList) error {
	for {
		p.writePacket(sender.NextRequest(sentAt, list))
		if _, err := sender.HandleResponse(p.readPacket().Data); err != nil || sender.Done() {
			return err
		}
	}
}

func TestBanEndsAllocationsAndRevokesCredentials(t *testing.T) {
	runSimulation(t, Config{}, func(w *testEnv) {
		home, rendezvous, sender := w.newPublicHost(), w.dialUDP(), NewBanSender(secret)
		sendBans := func(list *BanList) { assertEqual(t, "error", rendezvous.sendBanList(sender, time.Now(), list), nil) }
		for _, setBans := range []func(*BanList){w.server.SetBans, sendBans} {
			for _, target := range []access.Target{
				access.KeyTarget(testPlayer.Key), access.SubjectTarget(testPlayer.Subject), access.AddressTarget(testPlayer.Addr), access.AddressTarget(home.Addr()),
			} {
				players := []*testClient{w.dialUDPFrom(home, w.relayAddress()), w.dialTCPFrom(home, w.relayAddress())}
				for _, player := range players {
					player.asRevocablePlayer(serviceRoot).mustAllocate()
				}
				setBans(listBans(target))
				w.expectTableEmpty()
				for _, player := range players {
					player.expectCode(stun.CodeForbidden, stun.MethodAllocate, overUDP)
				}
				setBans(listBans())
			}
		}
	})
}

func TestBanListAppliesOnlyToItsOwnService(t *testing.T) {
	runSimulation(t, Config{}, func(w *testEnv) {
		home := w.newPublicHost()
		list := listBans(access.SubjectTarget(testPlayer.Subject), access.AddressTarget(home.Addr()))
		assertEqual(t, "error", w.dialUDP().sendBanList(NewBanSender(secret), time.Now(), list), nil)
		w.dialUDPFrom(home, w.relayAddress()).asRevocablePlayer([32]byte{2}).mustAllocate()
		w.dialUDPFrom(home, w.relayAddress()).asOperator("alice").mustAllocate()
	})
}

func TestBanListWithWrongSecretOrOldDateIsRefused(t *testing.T) {
	runSimulation(t, Config{}, func(w *testEnv) {
		player := w.dialUDP().asRevocablePlayer(serviceRoot).mustAllocate()
		list := listBans(access.KeyTarget(testPlayer.Key))
		for _, err := range []error{
			w.dialUDP().sendBanList(NewBanSender(player.password), time.Now(), list),
			w.dialUDP().sendBanList(NewBanSender(secret), time.Now().Add(-2*maxBanPageAge), list),
		} {
			assertEqual(t, "refused", errors.Is(err, ErrBansRefused), true)
		}
		player.expectCode(codeSuccess, stun.MethodRefresh)
	})
}

func TestBanListLastsUntilAnotherNodeSupersedesIt(t *testing.T) {
	runSimulation(t, Config{}, func(w *testEnv) {
		rendezvous, sender, player := w.dialUDP(), NewBanSender(secret), w.dialUDP().asRevocablePlayer(serviceRoot)
		delayed := sender.NextRequest(time.Now(), listBans())
		targets := []access.Target{access.KeyTarget(testPlayer.Key)}
		for i := range 3 * bansPerPage {
			targets = append(targets, access.SubjectTarget("other"+strconv.Itoa(i)))
		}
		assertEqual(t, "error", rendezvous.sendBanList(sender, time.Now(), listBans(targets...)), nil)
		w.dialUDP().writePacket(delayed)
		time.Sleep(10 * time.Minute)
		player.expectCode(stun.CodeForbidden, stun.MethodAllocate, overUDP)
		assertEqual(t, "error", rendezvous.sendBanList(NewBanSender(secret), time.Now(), listBans()), nil)
		player.mustAllocate()
	})
}

func FuzzBanPage(f *testing.F) {
	f.Add(banPage{banPageHeader{Generation: 1, Total: 2}, []banID{{2}, {1}}}.encodePage())
	f.Fuzz(func(t *testing.T, encoded []byte) {
		page, ok := decodeBanPage(encoded)
		if !ok {
			return
		}
		if nextOffset, _ := new(banTable).addPage(time.Now(), page); nextOffset > page.Total || !bytes.Equal(page.encodePage(), encoded) {
			t.Errorf("%+v: the next offset is %d", page, nextOffset)
		}
	})
}

func TestBansTakeEffectWhileListChangesFasterThanItTransfers(t *testing.T) {
	runSimulation(t, Config{}, func(w *testEnv) {
		rendezvous, sender, player := w.dialUDP(), NewBanSender(secret), w.dialUDP().asRevocablePlayer(serviceRoot)
		targets := []access.Target{access.KeyTarget(testPlayer.Key)}
		for i := range 3 * bansPerPage {
			targets = append(targets, access.SubjectTarget("other"+strconv.Itoa(i)))
		}
		// The list has four pages, and gains a ban before each request.
		for i := range 4 {
			targets = append(targets, access.SubjectTarget("new"+strconv.Itoa(i)))
			rendezvous.writePacket(sender.NextRequest(time.Now(), listBans(targets...)))
			_, err := sender.HandleResponse(rendezvous.readPacket().Data)
			assertEqual(t, "error", err, nil)
		}
		player.expectCode(stun.CodeForbidden, stun.MethodAllocate, overUDP)
		assertEqual(t, "done before the latest list is sent", sender.Done(), false)

		assertEqual(t, "error", rendezvous.sendBanList(sender, time.Now(), listBans(targets[1:]...)), nil)
		player.mustAllocate()
	})
}

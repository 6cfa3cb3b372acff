package tunnel_test

import (
	"errors"
	"net/netip"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/punchthrough-net/punchthrough/internal/testing/testenv"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/tunnel"
)

func shareUDP(game gameSocket, bans ...tunnel.Ban) (hostSession, *tunnel.Server) {
	return startSharing(game.t, tunnel.ServerConfig{Ports: []tunnel.SharedPort{{Protocol: tunnel.UDP, Address: game.addr}}, Bans: bans})
}

func TestPlayerKeepsOwnAddressAcrossRejoinsAndHostRestarts(t *testing.T) {
	if runtime.GOOS == "darwin" {
		t.Skip("macOS has only 127.0.0.1")
	}
	t.Parallel()
	game, client := listenUDP(t, anyLocalPort), listenUDP(t, anyLocalPort)
	identities := []punch.Identity{punch.NewIdentity(), punch.NewIdentity()}
	owners := map[netip.Addr]punch.Key{}
	for range 2 {
		host, _ := shareUDP(game)
		for range 2 {
			slices.Reverse(identities)
			for _, identity := range identities {
				joiner := host.joinAs(listenOnFreePorts(), identity, "")
				source := exchangeDatagram(client, gameSocket{addr: joiner.ports[0].Address}, game, []byte("hello")).Addr()
				if player := host.waitForEvent(tunnel.Joined).Player; player.Address != source || player.Key != identity.Key() {
					t.Errorf("the event has %+v; expected the address %v and the key %v", player, source, identity.Key())
				}
				owners[source] = identity.Key()
				joiner.stop()
				host.waitForEvent(tunnel.Left)
			}
		}
	}
	if _, hasDefault := owners[anyLocalPort.Addr()]; len(owners) != len(identities) || hasDefault {
		t.Errorf("the game saw %v; expected one address for each key, other than 127.0.0.1", owners)
	}
}

func TestHostListsPlayersWithPrintableNames(t *testing.T) {
	t.Parallel()
	host, server := shareUDP(listenUDP(t, anyLocalPort))
	for _, name := range []string{" Zoë\r\n the  Red ", "", "\x1b[2J\u202e", strings.Repeat("é", 200)} {
		host.joinAs(listenOnFreePorts(), punch.Identity{}, name)
		host.waitForEvent(tunnel.Joined)
	}
	var names []string
	for _, player := range server.Players() {
		names = append(names, player.Name)
	}
	if expected := []string{"Zoë the Red", "Player 2", "\uFFFD[2J\uFFFD", strings.Repeat("é", 32)}; !slices.Equal(names, expected) {
		t.Errorf("the names are %q; expected %q", names, expected)
	}
}

func TestKickedPlayerMayReturnAndBannedPlayerMayNot(t *testing.T) {
	t.Parallel()
	game, client, identity := listenUDP(t, anyLocalPort), listenUDP(t, anyLocalPort), punch.NewIdentity()
	host, server := shareUDP(game)
	bystander := host.joinOnFreePorts()
	host.waitForEvent(tunnel.Joined)
	for _, removal := range []struct {
		remove   func(int, string) error
		expected error
	}{{server.KickPlayer, tunnel.ErrKicked}, {server.BanPlayer, tunnel.ErrBanned}} {
		joiner := host.joinAs(listenOnFreePorts(), identity, "Mallory")
		number := host.waitForEvent(tunnel.Joined).Player.Number
		if err := removal.remove(number, "spawn camping"); err != nil {
			t.Fatal(err)
		}
		for _, err := range []error{joiner.result(), host.waitForEvent(tunnel.Left).Err} {
			if !errors.Is(err, removal.expected) || !strings.Contains(err.Error(), "spawn camping") {
				t.Errorf("the tunnel ended with %v; expected %v with the reason", err, removal.expected)
			}
		}
		if err := removal.remove(number, ""); !errors.Is(err, tunnel.ErrNoSuchPlayer) {
			t.Errorf("a second removal returned %v; expected ErrNoSuchPlayer", err)
		}
	}
	restarted, _ := shareUDP(game, server.Bans()...)
	for _, host := range []hostSession{host, restarted} {
		address := listenUDP(t, anyLocalPort)
		client.sendTo([]byte("from the banned player"), address.addr)
		conn := must(openEndpointAs(t, host.url, identity).Dial(t.Context(), host.code))
		if err := tunnel.Join(t.Context(), conn, address.UDPConn, nil); !errors.Is(err, tunnel.ErrBanned) {
			t.Errorf("the banned player's join returned %v; expected ErrBanned", err)
		}
	}
	exchangeDatagram(client, gameSocket{addr: bystander.ports[0].Address}, game, []byte("from the other player"))

	if !server.RemoveBan(tunnel.Ban{Key: identity.Key()}) {
		t.Error("RemoveBan found no ban")
	}
	returned := host.joinAs(listenOnFreePorts(), identity, "")
	exchangeDatagram(client, gameSocket{addr: returned.ports[0].Address}, game, []byte("after the ban"))
}

func TestRemoveBanBySubjectKeepsOtherSubjects(t *testing.T) {
	server := must(tunnel.NewServer(tunnel.ServerConfig{
		Ports: []tunnel.SharedPort{{Protocol: tunnel.UDP, Address: testenv.Address(t)}},
		Bans:  []tunnel.Ban{{Subject: "mallory"}, {Subject: "trudy"}},
	}))
	server.RemoveBan(tunnel.Ban{Subject: "mallory"})
	if bans := server.Bans(); len(bans) != 1 || bans[0].Subject != "trudy" {
		t.Errorf("the bans are %v; expected only that of trudy", bans)
	}
}

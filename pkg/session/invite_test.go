package session_test

import (
	"strings"
	"testing"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/pkg/natsim"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/session"
)

func TestJoinAcceptsPastedInvite(t *testing.T) {
	runScenario(t, 1, func(t *testing.T, w world) {
		host := w.newPlayer().mustHost(session.Options{})
		invite := host.Invite()
		renamed := mustGet(wire.ParseInvite(invite))
		renamed.Server.Host = "another-node.example"
		for _, pasted := range []string{invite, "Ann: join " + strings.ToUpper(invite) + ", we start at 8!", renamed.String()} {
			if guest := w.newPlayer().mustJoin(pasted, session.Options{}); guest.Invite() != invite {
				t.Errorf("%q led to %q; expected %q", pasted, guest.Invite(), invite)
			}
		}
	})
}

func TestJoinErrorNamesWhatIsWrongWithInvite(t *testing.T) {
	runScenario(t, 1, func(t *testing.T, w world) {
		invite, guest := w.newPlayer().mustHost(session.Options{}).Invite(), w.newPlayer()
		foreign, tunnel := mustGet(wire.ParseInvite(invite)), mustGet(wire.ParseInvite(invite))
		foreign.Server, tunnel.GamePort = wire.ServerURL{Host: "other.example", Port: 3478}, 5920

		err := guest.tryJoin(foreign.String(), session.Options{})
		expectError(t, err, session.ErrOtherServer, "other.example:3478", tunnel.Server.Address())
		expectError(t, err, punch.ErrUnknownCode)
		expectError(t, guest.tryJoin(tunnel.String()+" come", session.Options{}), punch.ErrUnknownCode, "tunnelled game")
		expectError(t, guest.tryJoin(w.URL, session.Options{}), punch.ErrUnknownCode, "only a server's URL")
	})
}

func TestInviteOnLANIsTheCode(t *testing.T) {
	runScenario(t, 1, func(t *testing.T, w world) {
		site := w.Site(natsim.NAT{Kind: natsim.PortRestricted})
		host := mustGet(session.Host(t.Context(), session.LAN, session.Options{Endpoint: punch.Config{Network: site.Host()}}))
		defer host.Close()
		options := session.Options{Endpoint: punch.Config{Network: site.Host()}}
		guest := mustGet(session.Join(t.Context(), session.LAN, host.Invite(), options))
		defer guest.Close()
		if guest.Invite() != host.Code() {
			t.Errorf("the guest's invite is %q; expected %q", guest.Invite(), host.Code())
		}
		_, err := session.Join(t.Context(), session.LAN, w.newPlayer().mustHost(session.Options{}).Invite(), options)
		expectError(t, err, session.ErrOtherServer, "on a LAN")
	})
}

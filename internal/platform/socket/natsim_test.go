package socket_test

import (
	"context"
	"errors"
	"io"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
	"github.com/punchthrough-net/punchthrough/pkg/natsim"
)

func TestUnreachableAddressAddsOneConnectionAttemptDelay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		internet := natsim.New(1)
		defer internet.Close()
		player, dead, server := internet.Site().Host(), internet.Site().Host(), internet.Site().Host()
		internet.Partition(player.Site(), dead.Site())
		internet.Name("dead.test", dead)
		internet.Name("server.test", dead, server)
		listener, err := server.ListenTCP(netip.MustParseAddrPort("0.0.0.0:443"))
		if err == nil {
			listener, err = socket.NewTLSListener(listener)
		}
		if err != nil {
			t.Fatal(err)
		}
		defer listener.Close()
		ended := make(chan struct{})
		go func() {
			defer close(ended)
			accepted, err := listener.Accept()
			if err != nil {
				t.Error(err)
				return
			}
			conn, batch := socket.NewStream(accepted), socket.NewBatch(1, 64)
			defer conn.Close()
			if _, err := conn.Read(batch); err != nil || string(batch[0].Data) != "\xc0 goodbye" {
				t.Errorf("read %q, %v", batch[0].Data, err)
			}
			if _, err := conn.Read(batch); !errors.Is(err, io.EOF) {
				t.Errorf("the stream ended with %v", err)
			}
		}()

		dialer, start := socket.Dialer{Network: player}, time.Now()
		conn, err := dialer.Dial(t.Context(), "server.test:443", true)
		if err != nil {
			t.Fatal(err)
		}
		if took := time.Since(start); took < 250*time.Millisecond || took >= 500*time.Millisecond {
			t.Errorf("the dial took %v", took)
		}
		conn.Write([]socket.Packet{{Data: []byte("\xc0 goodbye")}})
		conn.Close()
		<-ended

		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := dialer.Dial(ctx, "dead.test:443", false); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("a dial to nowhere ended with %v", err)
		}
		if open := player.OpenSockets(); open != 0 {
			t.Errorf("%d sockets are left open", open)
		}
	})
}

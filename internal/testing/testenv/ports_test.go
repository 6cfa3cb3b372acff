package testenv

import (
	"net"
	"os"
	"os/exec"
	"sync"
	"testing"
)

func TestAddressesDoNotOverlap(t *testing.T) {
	taken := map[uint16]bool{}
	for range 200 {
		port := Address(t).Port()
		if taken[port] || taken[port+1] {
			t.Fatalf("port %d, or the next, was reserved twice", port)
		}
		taken[port], taken[port+1] = true, true
	}
}

func TestListeningAgainWhileProgramsStart(t *testing.T) {
	var starting sync.WaitGroup
	t.Cleanup(starting.Wait)
	starting.Go(func() {
		for t.Context().Err() == nil {
			if err := exec.Command(os.Args[0], "-test.list=^$").Run(); err != nil {
				t.Error(err)
			}
		}
	})
	address := Address(t)
	for range 2000 {
		udp, err := net.ListenPacket("udp", address.String())
		if err != nil {
			t.Fatal(err)
		}
		tcp, err := net.Listen("tcp", address.String())
		if err != nil {
			t.Fatal(err)
		}
		udp.Close()
		tcp.Close()
		AwaitFree(t, address)
	}
}

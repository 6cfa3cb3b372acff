package socket

import (
	"errors"
	"os"
	"syscall"
	"testing"
)

func TestPoolLeavesReservedDescriptorsFree(t *testing.T) {
	var original syscall.Rlimit
	err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &original)
	if err := errors.Join(err, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 1024, Max: original.Max})); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = syscall.Setrlimit(syscall.RLIMIT_NOFILE, &original) })
	pool, err := NewPool(System, 16, func() Receiver[int] { return func([]Packet, []int) {} })
	if err != nil {
		t.Fatal(err)
	}
	defer pool.Close()
	for portCount := 0; ; portCount++ {
		port, err := pool.Listen(anyLoopbackPort, 0)
		if errors.Is(err, syscall.EMFILE) && portCount > 512 {
			break
		} else if err != nil {
			t.Fatalf("after %d ports: %v", portCount, err)
		}
		defer port.Close()
	}
	for fileCount := range reservedDescriptors {
		file, err := os.Open(os.DevNull)
		if err != nil {
			t.Fatalf("after %d files: %v", fileCount, err)
		}
		defer file.Close()
	}
}

package socket

import (
	"errors"
	"net"
	"net/netip"
	"os/exec"
	"runtime"
	"strings"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"
)

// denyNetlinkBind makes bind fail on the calling thread for an address with the size of a netlink one, as
// Android 11 does for apps.
func denyNetlinkBind(t *testing.T) {
	const load, jumpIfEqual, result = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, unix.BPF_RET | unix.BPF_K
	const callNumberOffset, thirdArgumentOffset = 0, 32 // in a little-endian seccomp_data
	filter := []unix.SockFilter{
		{Code: load, K: callNumberOffset}, {Code: jumpIfEqual, K: unix.SYS_BIND, Jf: 3},
		{Code: load, K: thirdArgumentOffset}, {Code: jumpIfEqual, K: unix.SizeofSockaddrNetlink, Jf: 1},
		{Code: result, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EACCES)}, {Code: result, K: unix.SECCOMP_RET_ALLOW},
	}
	runtime.LockOSThread()
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	if _, _, errno := unix.Syscall(unix.SYS_PRCTL, unix.PR_SET_SECCOMP, unix.SECCOMP_MODE_FILTER, uintptr(unsafe.Pointer(&program))); errno != 0 {
		t.Fatal(errno)
	}
	if _, err := net.Interfaces(); !errors.Is(err, unix.EACCES) {
		t.Fatalf("net.Interfaces returned %v; expected EACCES", err)
	}
}

func TestFindDefaultRouteWhenNetlinkBindIsDenied(t *testing.T) {
	if !inNamespace(t) {
		return
	}
	if _, err := FindDefaultRoute(); !errors.Is(err, unix.ENETUNREACH) {
		t.Errorf("without a route the error is %v", err)
	}
	// Android keeps each network's routes in a table of its own.
	setup := exec.Command("ip", "-batch", "-")
	setup.Stdin = strings.NewReader(`link add wifi type veth peer name router
		link set router up
		link set wifi up
		address add 192.168.1.5/24 dev wifi
		route add default via 192.168.1.1 table 1021
		rule add lookup 1021`)
	if output, err := setup.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	denyNetlinkBind(t)
	expected := Route{netip.MustParseAddr("192.168.1.1"), netip.MustParseAddr("192.168.1.5")}
	if actual, err := FindDefaultRoute(); actual != expected || err != nil {
		t.Errorf("got %v, %v; expected %v", actual, err, expected)
	}
}

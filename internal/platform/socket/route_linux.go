package socket

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// maxRouteResponse is the size in bytes of the buffer for one route, which takes about 200.
const maxRouteResponse = 4096

// findRoute asks the kernel for the route to destination. It does not use go-netroute, because Android 11
// denies an app both bind on a netlink socket and RTM_GETLINK, which that library needs.
func findRoute(destination netip.Addr) (Route, error) {
	descriptor, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_ROUTE)
	if err != nil {
		return Route{}, os.NewSyscallError("socket", err)
	}
	defer unix.Close(descriptor)
	// The kernel queues its response before sendto returns.
	if err := unix.Sendto(descriptor, buildRouteRequest(destination), 0, &unix.SockaddrNetlink{Family: unix.AF_NETLINK}); err != nil {
		return Route{}, os.NewSyscallError("sendto", err)
	}
	response := make([]byte, maxRouteResponse)
	size, err := unix.Read(descriptor, response)
	if err != nil {
		return Route{}, os.NewSyscallError("read", err)
	}
	return parseRouteResponse(response[:size])
}

// buildRouteRequest returns an RTM_GETROUTE message for destination: an nlmsghdr, an rtmsg and RTA_DST.
func buildRouteRequest(destination netip.Addr) []byte {
	family, attributeSize := byte(unix.AF_INET6), unix.SizeofRtAttr+destination.BitLen()/8
	if destination.Is4() {
		family = unix.AF_INET
	}
	request := make([]byte, unix.SizeofNlMsghdr+unix.SizeofRtMsg)
	binary.NativeEndian.PutUint32(request, uint32(len(request)+attributeSize))
	binary.NativeEndian.PutUint16(request[4:], unix.RTM_GETROUTE)
	binary.NativeEndian.PutUint16(request[6:], unix.NLM_F_REQUEST)
	copy(request[unix.SizeofNlMsghdr:], []byte{family, byte(destination.BitLen())})
	request = binary.NativeEndian.AppendUint16(request, uint16(attributeSize))
	request = binary.NativeEndian.AppendUint16(request, unix.RTA_DST)
	return append(request, destination.AsSlice()...)
}

func parseRouteResponse(response []byte) (route Route, err error) {
	messages, err := syscall.ParseNetlinkMessage(response)
	if err != nil || len(messages) != 1 || len(messages[0].Data) < unix.SizeofRtMsg {
		return Route{}, errors.New("the response to RTM_GETROUTE is malformed")
	}
	if messages[0].Header.Type == unix.NLMSG_ERROR {
		return Route{}, syscall.Errno(-int32(binary.NativeEndian.Uint32(messages[0].Data)))
	}
	attributes, err := syscall.ParseNetlinkRouteAttr(&messages[0])
	for _, attribute := range attributes {
		switch attribute.Attr.Type {
		case unix.RTA_GATEWAY:
			route.Gateway, _ = netip.AddrFromSlice(attribute.Value)
		case unix.RTA_PREFSRC:
			route.Source, _ = netip.AddrFromSlice(attribute.Value)
		}
	}
	return route, err
}

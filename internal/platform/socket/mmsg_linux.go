package socket

import (
	"encoding/binary"
	"net"
	"net/netip"
	"unsafe"

	"golang.org/x/sys/unix"
)

// mmsghdr is the kernel's struct of that name.
type mmsghdr struct {
	unix.Msghdr
	size uint32
}

// messageBuffers holds the memory that one mmsghdr points to.
type messageBuffers struct {
	data unix.Iovec // first, which aligns control as the kernel requires
	// control fits IPv6's packet information and a hop limit.
	control [64]byte
	// name is a sockaddr_in6 or a sockaddr_in. Both start with family and port.
	name [unix.SizeofSockaddrInet6]byte
}

// Offsets in a socket address.
const (
	namePort  = 2
	nameAddr4 = 4
	nameAddr6 = 8
	nameScope = 24
)

// messages translates between packets and the kernel's form of them. It grows
// to the largest batch it has seen.
type messages struct {
	headers []mmsghdr
	buffers []messageBuffers
	zone    net.Interface // the last one that a link-local address named
}

func (m *messages) setLength(count int) {
	if count > cap(m.headers) {
		capacity := max(count, 2*cap(m.headers))
		m.headers, m.buffers = make([]mmsghdr, capacity), make([]messageBuffers, capacity)
		for i := range m.headers {
			header, e := &m.headers[i], &m.buffers[i]
			header.Name, header.Iov, header.Iovlen, header.Control = &e.name[0], &e.data, 1, &e.control[0]
		}
	}
	m.headers, m.buffers = m.headers[:count], m.buffers[:count]
}

// prepareReceive sets the messages from index first onwards to receive into the capacity of each Data in
// batch.
func (m *messages) prepareReceive(first int, batch []Packet) {
	for i := range batch {
		header, e := &m.headers[first+i], &m.buffers[first+i]
		e.data.Base = unsafe.SliceData(batch[i].Data)
		e.data.SetLen(cap(batch[i].Data))
		header.Namelen = uint32(len(e.name))
		header.SetControllen(len(e.control))
	}
}

// unpackMessage fills packet from message i. Its Local is the address in the control message, or local if
// there is none.
func (m *messages) unpackMessage(i int, packet *Packet, local netip.Addr) {
	header, e := &m.headers[i], &m.buffers[i]
	remote := netip.AddrFrom4([4]byte(e.name[nameAddr4:]))
	if binary.NativeEndian.Uint16(e.name[:]) == unix.AF_INET6 {
		remote = netip.AddrFrom16([16]byte(e.name[nameAddr6:])).Unmap()
		if scope := binary.NativeEndian.Uint32(e.name[nameScope:]); scope != 0 {
			remote = remote.WithZone(m.zoneName(int(scope)))
		}
	}
	// Packet information is the only control message that the socket asks for.
	if header.Controllen != 0 {
		info := unsafe.Pointer(&e.control[unix.CmsgLen(0)])
		if (*unix.Cmsghdr)(unsafe.Pointer(&e.control)).Level == unix.IPPROTO_IPV6 {
			local = netip.AddrFrom16((*unix.Inet6Pktinfo)(info).Addr).Unmap()
		} else {
			local = netip.AddrFrom4((*unix.Inet4Pktinfo)(info).Spec_dst)
		}
	}
	*packet = Packet{
		Data:   packet.Data[:header.size],
		Remote: netip.AddrPortFrom(remote, binary.BigEndian.Uint16(e.name[namePort:])),
		Local:  local,
	}
}

// packMessage sets message i to send packet. Linux accepts IPv4 socket addresses and control messages on a
// dual-stack socket too.
func (m *messages) packMessage(i int, packet *Packet) {
	header, e := &m.headers[i], &m.buffers[i]
	e.data.Base = unsafe.SliceData(packet.Data)
	e.data.SetLen(len(packet.Data))
	header.Controllen = 0
	clear(e.name[:])
	binary.BigEndian.PutUint16(e.name[namePort:], packet.Remote.Port())

	switch remote, local := packet.Remote.Addr().Unmap(), packet.Local; {
	case remote.Is4():
		header.Namelen = unix.SizeofSockaddrInet4
		binary.NativeEndian.PutUint16(e.name[:], unix.AF_INET)
		*(*[4]byte)(e.name[nameAddr4:]) = remote.As4()
		if local.Is4() {
			addControl(header, e, unix.IPPROTO_IP, unix.IP_PKTINFO, unix.Inet4Pktinfo{Spec_dst: local.As4()})
		}
		if packet.TTL != 0 {
			addControl(header, e, unix.IPPROTO_IP, unix.IP_TTL, int32(packet.TTL))
		}
	case remote.Is6():
		header.Namelen = unix.SizeofSockaddrInet6
		binary.NativeEndian.PutUint16(e.name[:], unix.AF_INET6)
		*(*[16]byte)(e.name[nameAddr6:]) = remote.As16()
		if zone := remote.Zone(); zone != "" {
			binary.NativeEndian.PutUint32(e.name[nameScope:], uint32(m.zoneIndex(zone)))
		}
		if local.Is6() {
			addControl(header, e, unix.IPPROTO_IPV6, unix.IPV6_PKTINFO, unix.Inet6Pktinfo{Addr: local.As16()})
		}
		if packet.TTL != 0 {
			addControl(header, e, unix.IPPROTO_IPV6, unix.IPV6_HOPLIMIT, int32(packet.TTL))
		}
	default:
		header.Namelen = 0 // the kernel rejects it, like any other bad address
	}
}

func addControl[T any](header *mmsghdr, e *messageBuffers, level, kind int32, value T) {
	start, size := int(header.Controllen), int(unsafe.Sizeof(value))
	space := e.control[start : start+unix.CmsgSpace(size)]
	control := (*unix.Cmsghdr)(unsafe.Pointer(&space[0]))
	control.Level, control.Type = level, kind
	control.SetLen(unix.CmsgLen(size))
	*(*T)(unsafe.Pointer(&space[unix.CmsgLen(0)])) = value
	header.SetControllen(start + len(space))
}

// releaseBuffers drops the references to the caller's data.
func (m *messages) releaseBuffers() {
	for i := range m.buffers {
		m.buffers[i].data.Base = nil
	}
}

func (m *messages) zoneName(index int) string {
	if m.zone.Index != index {
		m.zone = net.Interface{Index: index}
		if found, err := net.InterfaceByIndex(index); err == nil {
			m.zone = *found
		}
	}
	return m.zone.Name
}

func (m *messages) zoneIndex(name string) int {
	if m.zone.Name != name {
		m.zone = net.Interface{Name: name}
		if found, err := net.InterfaceByName(name); err == nil {
			m.zone = *found
		}
	}
	return m.zone.Index
}

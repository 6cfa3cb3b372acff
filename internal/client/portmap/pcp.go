package portmap

import (
	"context"
	"encoding/binary"
	"errors"
	"net/netip"
	"time"
)

// RFC 6887, sections 7 and 11.
//
//	request   version, opcode, 2 reserved, lifetime (4), client address (16)
//	response  version, opcode | 0x80, 1 reserved, result, lifetime (4), epoch (4), 12 reserved
//	MAP adds  nonce (12), protocol, 3 reserved, internal port (2), external port (2), external address (16)
const (
	pcpVersion    = 2
	pcpAnnounce   = 0
	pcpMap        = 1
	pcpHeaderSize = 24
	pcpMapSize    = 36
	responseBit   = 0x80
	protocolUDP   = 17
)

var errOtherVersion = errors.New("the router speaks another version")

var pcpReasons = map[int]string{
	2: reasonNotAuthorized, 7: reasonNoExternalAddress, 8: reasonNoResources, 10: reasonNoResources,
	12: "another NAT lies between this machine and the router",
}

type pcpMapper struct{ gateway gateway }

func discoverPCP(ctx context.Context, g gateway) (mapper, error) {
	_, err := sendMappingRequest(ctx, g, pcpHeader(pcpAnnounce, 0, g.local), func(packet []byte) (struct{}, error) {
		return struct{}{}, checkPCPHeader(packet, pcpAnnounce)
	})
	return pcpMapper{g}, err
}

func (m pcpMapper) requestMapping(ctx context.Context, c mappingRequest) (lease, error) {
	return m.sendMapRequest(ctx, c, leaseTime)
}

func (m pcpMapper) releaseMapping(ctx context.Context, c mappingRequest) error {
	c.suggestedExternal = netip.AddrPortFrom(netip.IPv4Unspecified(), 0) // section 15.1
	_, err := m.sendMapRequest(ctx, c, 0)
	return err
}

// sendMapRequest sends a MAP request for c; a lifetime of 0 deletes the mapping. The router picks
// another port if the suggested one is in use.
func (m pcpMapper) sendMapRequest(ctx context.Context, c mappingRequest, lifetime time.Duration) (lease, error) {
	request := append(pcpHeader(pcpMap, lifetime, m.gateway.local), c.nonce[:]...)
	request = append(request, protocolUDP, 0, 0, 0)
	request = binary.BigEndian.AppendUint16(request, c.internalPort)
	request = binary.BigEndian.AppendUint16(request, c.suggestedExternal.Port())
	request = appendIPv6Address(request, c.suggestedExternal.Addr())
	return sendMappingRequest(ctx, m.gateway, request, c.parsePCPMap)
}

func pcpHeader(opcode byte, lifetime time.Duration, client netip.Addr) []byte {
	return appendIPv6Address(appendSeconds([]byte{pcpVersion, opcode, 0, 0}, lifetime), client)
}

func checkPCPHeader(packet []byte, opcode byte) error {
	switch {
	case len(packet) >= 4 && packet[0] != pcpVersion:
		return errOtherVersion
	case len(packet) < pcpHeaderSize || packet[1] != opcode|responseBit:
		return errUnrelated
	default:
		return nil
	}
}

func (c mappingRequest) parsePCPMap(packet []byte) (lease, error) {
	if err := checkPCPHeader(packet, pcpMap); err != nil {
		return lease{}, err
	}
	result, body := packet[3], packet[pcpHeaderSize:]
	isComplete := len(body) >= pcpMapSize
	switch {
	case isComplete && ([12]byte(body) != c.nonce || body[12] != protocolUDP || binary.BigEndian.Uint16(body[16:]) != c.internalPort):
		return lease{}, errUnrelated
	case result != 0:
		return lease{}, resultCodeError(int(result), pcpReasons)
	case !isComplete:
		return lease{}, errUnrelated
	}
	addr := netip.AddrFrom16([16]byte(body[20:])).Unmap()
	return lease{netip.AddrPortFrom(addr, binary.BigEndian.Uint16(body[18:])), parseSeconds(packet[4:])}, nil
}

// appendIPv6Address appends addr to packet in 16 bytes, IPv4-mapped if necessary.
func appendIPv6Address(packet []byte, addr netip.Addr) []byte {
	mapped := addr.As16()
	return append(packet, mapped[:]...)
}

func appendSeconds(packet []byte, d time.Duration) []byte {
	return binary.BigEndian.AppendUint32(packet, uint32(d/time.Second))
}

func parseSeconds(field []byte) time.Duration {
	return time.Duration(binary.BigEndian.Uint32(field)) * time.Second
}

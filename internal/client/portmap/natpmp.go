package portmap

import (
	"context"
	"encoding/binary"
	"net/netip"
	"time"
)

// RFC 6886, section 3. Each response starts with the version, the opcode | 0x80,
// a result (2) and an epoch (4).
//
//	address  request: version, opcode
//	         response adds: external address (4)
//	map      request: version, opcode, 2 reserved, internal port (2), external port (2), lifetime (4)
//	         response adds: internal port (2), external port (2), lifetime (4)
const (
	pmpVersion    = 0
	pmpAddress    = 0
	pmpMapUDP     = 1
	pmpHeaderSize = 8
)

var pmpReasons = map[int]string{2: reasonNotAuthorized, 3: reasonNoExternalAddress, 4: reasonNoResources}

type pmpMapper struct{ gateway gateway }

func discoverNATPMP(ctx context.Context, g gateway) (mapper, error) {
	m := pmpMapper{g}
	_, err := m.externalAddr(ctx)
	return m, err
}

func (m pmpMapper) externalAddr(ctx context.Context) (netip.Addr, error) {
	return sendMappingRequest(ctx, m.gateway, []byte{pmpVersion, pmpAddress}, parsePMPAddress)
}

func (m pmpMapper) requestMapping(ctx context.Context, c mappingRequest) (lease, error) {
	addr, err := m.externalAddr(ctx)
	if err != nil {
		return lease{}, err
	}
	l, err := m.sendMapRequest(ctx, c, c.suggestedExternal.Port(), leaseTime)
	l.external = netip.AddrPortFrom(addr, l.external.Port())
	return l, err
}

func (m pmpMapper) releaseMapping(ctx context.Context, c mappingRequest) error {
	_, err := m.sendMapRequest(ctx, c, 0, 0)
	return err
}

// sendMapRequest requests suggestedPort for the internal port of c; a lifetime of 0 deletes the
// mapping. The router picks another port if suggestedPort is in use. The returned lease has a port
// but no address.
func (m pmpMapper) sendMapRequest(ctx context.Context, c mappingRequest, suggestedPort uint16, lifetime time.Duration) (lease, error) {
	request := binary.BigEndian.AppendUint16([]byte{pmpVersion, pmpMapUDP, 0, 0}, c.internalPort)
	request = binary.BigEndian.AppendUint16(request, suggestedPort)
	return sendMappingRequest(ctx, m.gateway, appendSeconds(request, lifetime), c.parsePMPMap)
}

// pmpBody returns the size bytes after the header of packet, which must be a success response to
// opcode.
func pmpBody(packet []byte, opcode byte, size int) ([]byte, error) {
	switch {
	case len(packet) >= 4 && packet[0] != pmpVersion:
		return nil, errOtherVersion
	case len(packet) < 4 || packet[1] != opcode|responseBit:
		return nil, errUnrelated
	}
	if result := binary.BigEndian.Uint16(packet[2:]); result != 0 {
		return nil, resultCodeError(int(result), pmpReasons)
	}
	if len(packet) < pmpHeaderSize+size {
		return nil, errUnrelated
	}
	return packet[pmpHeaderSize:][:size], nil
}

func parsePMPAddress(packet []byte) (netip.Addr, error) {
	body, err := pmpBody(packet, pmpAddress, 4)
	if err != nil {
		return netip.Addr{}, err
	}
	return netip.AddrFrom4([4]byte(body)), nil
}

func (c mappingRequest) parsePMPMap(packet []byte) (lease, error) {
	body, err := pmpBody(packet, pmpMapUDP, 8)
	if err != nil {
		return lease{}, err
	}
	if binary.BigEndian.Uint16(body) != c.internalPort {
		return lease{}, errUnrelated
	}
	return lease{netip.AddrPortFrom(netip.Addr{}, binary.BigEndian.Uint16(body[2:])), parseSeconds(body[4:])}, nil
}

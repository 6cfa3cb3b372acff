// Package iceagent lets a native endpoint open data channels to browsers. It is the controlled
// ICE agent (RFC 8445) on the endpoint's main socket, so the channels use the NAT mapping and
// the forwarded port that the endpoint already has.
package iceagent

import (
	"context"
	"net/netip"
	"sync"

	"github.com/punchthrough-net/punchthrough/internal/client/endpoint"
	"github.com/punchthrough-net/punchthrough/internal/platform/datachannel/native"
	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
	"github.com/punchthrough-net/punchthrough/internal/protocol/acceptor"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// A driver passes an endpoint's STUN and DTLS packets to their channels. The endpoint's lock guards its maps.
type driver struct {
	endpoint       *endpoint.Endpoint
	getCertificate func() (native.Certificate, error)

	byUfrag       map[string]*channel
	byTransaction map[native.TransactionID]*candidate
	// byAddress holds only validated candidates, so that a peer cannot claim another's address.
	byAddress map[netip.AddrPort]*candidate
}

// NewDriver returns the channel driver of e. It generates its certificate for the first browser.
func NewDriver(e *endpoint.Endpoint) endpoint.ChannelDriver {
	return &driver{
		endpoint: e, getCertificate: sync.OnceValues(native.NewCertificate),
		byUfrag: map[string]*channel{}, byTransaction: map[native.TransactionID]*candidate{}, byAddress: map[netip.AddrPort]*candidate{},
	}
}

func (d *driver) OpenChannel(context.Context) (endpoint.DataChannel, error) {
	certificate, err := d.getCertificate()
	if err != nil {
		return nil, err
	}
	return newChannel(d, certificate), nil
}

func (d *driver) Receive(conn socket.Conn, packet *socket.Packet) bool {
	if len(d.byUfrag) == 0 || wire.ProtocolOf(packet.Data) != wire.STUN { // that range includes DTLS
		return false
	}
	from := acceptor.FiveTuple{Conn: conn, Remote: packet.Remote, Local: packet.Local}
	if native.IsDTLS(packet.Data) {
		source := d.byAddress[from.Remote]
		if source != nil {
			source.channel.handleDTLS(from, packet.Data)
		}
		return source != nil
	}
	if check, ok := native.ParseCheck(packet.Data); ok {
		recipient := d.byUfrag[check.LocalUfrag]
		return recipient != nil && recipient.handleCheck(from, check)
	}
	id, ok := native.ParseCheckResponse(packet.Data)
	checked := d.byTransaction[id]
	if !ok || checked == nil || checked.address != from.Remote {
		return false
	}
	d.byAddress[from.Remote] = checked
	return true
}

// removeChannel deletes the entries of c.
func (d *driver) removeChannel(c *channel) {
	delete(d.byUfrag, c.local.Ufrag)
	for address, candidate := range c.candidates {
		delete(d.byTransaction, native.TransactionOf(candidate.check))
		if d.byAddress[address] == candidate {
			delete(d.byAddress, address)
		}
	}
}

package socket

import (
	"context"
	"errors"
	"fmt"
)

// A Dialer opens streams. In a browser it delegates to its network, and the browser selects the proxy.
type Dialer struct{ network StreamNetwork }

// NewDialer returns a dialer for network, which must be a [StreamNetwork]. proxy must be empty.
func NewDialer(network Network, proxy string) (Dialer, error) {
	if proxy != "" {
		return Dialer{}, errors.New("a proxy is set, but a page can use only the browser's proxy; remove the setting")
	}
	streamNetwork, ok := network.(StreamNetwork)
	if !ok {
		return Dialer{}, fmt.Errorf("the network is a %T, which cannot open streams in a browser; remove the setting", network)
	}
	return Dialer{streamNetwork}, nil
}

// Dial opens a stream to address, a host and port, inside TLS if secure. Only ctx limits how long it takes.
func (d Dialer) Dial(ctx context.Context, address string, secure bool) (Conn, error) {
	return d.network.DialStream(ctx, address, secure, nil)
}

package session

import (
	"context"
	"fmt"
)

var errLANUnsupported = fmt.Errorf("%w: the server URL is %q, but a browser cannot broadcast or listen; use a server's URL", ErrInvalid, LAN)

func hostOnLAN(context.Context, Options) (*Session, error) { return nil, errLANUnsupported }

func joinOnLAN(context.Context, string, Options) (*Session, error) { return nil, errLANUnsupported }

func quickMatchOnLAN(context.Context, Options, []Filter) (*Session, error) {
	return nil, errLANUnsupported
}

func listOnLAN(context.Context, Options, Query) (Page, error) { return Page{}, errLANUnsupported }

func (o Options) confineToLAN() (Options, error) { return o, errLANUnsupported }

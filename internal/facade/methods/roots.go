package methods

import (
	"fmt"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/facade"
	"github.com/punchthrough-net/punchthrough/internal/platform/buildinfo"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
)

const (
	// defaultPollCount is the most events that one poll returns, unless it has a count.
	defaultPollCount = 256
	// maxPollCount bounds that count.
	maxPollCount = 4096
	// maxPollBytes bounds the data of one poll's events. It is PUNCH_MAX_EVENT, so any one event fits.
	maxPollBytes = 1 << 20
	// maxFinishTimeout bounds the only method that waits.
	maxFinishTimeout = time.Minute
)

func newRootMethods() Table {
	return Table{
		"version": func(*Params) Action {
			return func() (any, error) { return buildinfo.Version(), nil }
		},
		"endpoint_open": func(p *Params) Action { return openRoot(p, p.Registry().OpenEndpoint) },
		"client_open":   func(p *Params) Action { return openRoot(p, p.Registry().OpenClient) },
		"poll":          pollEvents,
		"set_token": func(p *Params) Action {
			token := p.Text(p.Require("token"))
			return WithSource(p, func(root facade.RootSource) (any, error) { return nil, root.SetToken(token) })
		},
		"queue_position": func(p *Params) Action {
			return WithSource(p, func(player facade.QueuedSource) (any, error) { return player.QueuePosition(), nil })
		},
		"close": func(p *Params) Action {
			handle, reason := p.Handle(), p.Text("reason")
			return func() (any, error) { return nil, p.Registry().Close(handle, reason) }
		},
		"finish": func(p *Params) Action {
			timeout := min(p.Duration("timeout_ms"), maxFinishTimeout)
			return func() (any, error) { return nil, p.Registry().Finish(timeout, time.Sleep) }
		},
	}
}

func openRoot(p *Params, open func(string, facade.Config) (facade.Handle, error)) Action {
	serverURL, config := p.Text(p.Require("server_url")), readConfig(p)
	return func() (any, error) {
		if configure := p.dispatcher.Configure; configure != nil {
			if err := configure(serverURL, &config.Config); err != nil {
				return nil, err
			}
		}
		handle, err := open(serverURL, config)
		return uint32(handle), err
	}
}

func pollEvents(p *Params) Action {
	count := p.Uint32Or("count", defaultPollCount)
	if count == 0 {
		p.Check(fmt.Errorf("%w: count is 0; expected at least 1", punch.ErrInvalid))
	}
	return WithSource(p, func(owner facade.RootSource) (any, error) {
		events, byteCount := []any{}, 0
		owner.AsRoot().PollEvents(int(min(count, maxPollCount)), func(e *facade.Event) bool {
			byteCount += len(e.Data)
			if byteCount > maxPollBytes && len(events) > 0 {
				return false
			}
			events = append(events, EncodeEvent(e))
			return true
		})
		return events, nil
	})
}

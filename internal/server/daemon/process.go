package daemon

import (
	"context"
	"errors"
	"net"
	"net/http"
	"os"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"
)

// A Process holds the logger, metrics, admin server and signal handling of a running daemon.
type Process struct {
	Log     *zap.Logger
	Metrics *prometheus.Registry

	// Admin takes more handlers for the admin address. Requests reach them only with a
	// known host name and the token of [Process.LoadAdminToken]. Each must bound the body that it reads.
	Admin *http.ServeMux

	admin      net.Listener // nil without an admin server
	adminHosts []Host
	adminToken adminToken
	checks     []Check
	signals    <-chan os.Signal
	reloads    []reloadHandler

	background    []func(context.Context)
	periodicTasks []periodicTask

	drain        func(context.Context)
	drainTimeout time.Duration
}

type reloadHandler struct {
	name string
	load func() error
}

// OnReload makes SIGHUP call load, which must change nothing if it fails. The log calls the
// reloaded resource name.
func (p *Process) OnReload(name string, load func() error) {
	p.reloads = append(p.reloads, reloadHandler{name, load})
}

// RunEvery makes [Process.Serve] call task at each interval, and once more when the daemon stops.
func (p *Process) RunEvery(interval time.Duration, task func()) {
	p.periodicTasks = append(p.periodicTasks, periodicTask{interval, task})
}

type periodicTask struct {
	interval time.Duration
	run      func()
}

func (t periodicTask) runUntilDone(ctx context.Context) {
	for tick := time.Tick(t.interval); ; {
		select {
		case <-tick:
			t.run()
		case <-ctx.Done():
			t.run()
			return
		}
	}
}

// OnDrain makes SIGTERM call drain and wait for it, while the daemon still serves. The context of
// drain ends after timeout, or at the next SIGINT or SIGTERM.
func (p *Process) OnDrain(timeout time.Duration, drain func(context.Context)) {
	p.drainTimeout, p.drain = timeout, drain
}

// Serve runs loops until SIGINT or SIGTERM arrives, ctx ends, or one loop returns. It then calls
// stop, which must end all loops, and waits for them. /healthz responds only from this call on, and
// fails from SIGTERM on.
func (p *Process) Serve(ctx context.Context, stop func() error, loops ...func() error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var group errgroup.Group
	run := func(loop func() error) {
		group.Go(func() error {
			defer cancel()
			return loop()
		})
	}
	for _, loop := range loops {
		run(loop)
	}
	for _, task := range p.background {
		go task(ctx)
	}
	for _, task := range p.periodicTasks {
		run(func() error { task.runUntilDone(ctx); return nil })
	}
	healthy, markUnhealthy := context.WithCancel(ctx)
	defer markUnhealthy()
	if p.admin != nil {
		p.Log.Info("serving /metrics and /healthz", zap.Stringer("admin", p.admin.Addr()))
		go p.serveAdmin(healthy)
	}
	run(func() error { p.logWarnings(ctx); return nil })
	if p.waitForStopSignal(ctx) == syscall.SIGTERM && p.drain != nil {
		markUnhealthy()
		run(func() error {
			ctx, cancel := context.WithTimeout(ctx, p.drainTimeout)
			defer cancel()
			p.drain(ctx)
			return nil
		})
		p.waitForStopSignal(ctx)
	}
	cancel()
	p.Log.Info("shutting down")
	return errors.Join(stop(), group.Wait())
}

// waitForStopSignal runs the reload handlers at each SIGHUP. It returns any other signal, or nil
// when ctx ends.
func (p *Process) waitForStopSignal(ctx context.Context) os.Signal {
	for {
		select {
		case <-ctx.Done():
			return nil
		case signal := <-p.signals:
			if signal != syscall.SIGHUP {
				return signal
			}
		}
		for _, r := range p.reloads {
			if err := r.load(); err != nil {
				p.Log.Error("reload failed; keeping the old "+r.name, zap.Error(err))
			} else {
				p.Log.Info("reloaded the " + r.name)
			}
		}
	}
}

package portmap

import (
	"cmp"
	"context"
	"log/slog"
	"time"
)

const (
	// A mapping is renewed at half its lifetime, within these bounds. The upper bound limits how
	// long a router restart or a new external address goes undetected.
	minRenewalInterval, maxRenewalInterval = 4 * time.Second, time.Minute
	// The delay after a failure doubles between these bounds.
	minRetryDelay, maxRetryDelay = 15 * time.Second, 30 * time.Minute
	// gatewayPollInterval is how often the routing table is read. That sends no packet.
	gatewayPollInterval = 10 * time.Second
)

// A maintainer is the state of [Maintain], owned by the goroutine that called it.
type maintainer struct {
	discoverer     discoverer
	mappingRequest mappingRequest
	log            *slog.Logger
	onChange       func(Mapping)

	reported Mapping
}

func newMaintainer(f discoverer, port uint16, log *slog.Logger, onChange func(Mapping)) *maintainer {
	return &maintainer{discoverer: f, mappingRequest: newMappingRequest(port), log: cmp.Or(log, slog.New(slog.DiscardHandler)), onChange: onChange}
}

// runUntilDone maintains a mapping on the current default gateway until ctx is cancelled.
func (mt *maintainer) runUntilDone(ctx context.Context) {
	for ctx.Err() == nil {
		g, err := mt.discoverer.findGateway()
		if err != nil {
			mt.log.Debug("port mapping is idle", "reason", err)
			mt.sleepOnGateway(ctx, g, maxRetryDelay)
			continue
		}
		mt.maintainOnGateway(ctx, g)
		mt.reportMapping(ctx, Mapping{})
	}
}

// maintainOnGateway maintains a mapping on g until ctx is cancelled or g is no longer the default
// gateway.
func (mt *maintainer) maintainOnGateway(ctx context.Context, g gateway) {
	for delay := time.Duration(0); mt.sleepOnGateway(ctx, g, delay); {
		s, l, err := mt.acquireLease(ctx, g)
		if err != nil {
			mt.reportMapping(ctx, Mapping{})
			delay = min(max(2*delay, minRetryDelay), maxRetryDelay)
			mt.log.Debug("no port mapping", "reason", err, "retry", delay)
			continue
		}
		mt.renewUntilLost(ctx, g, s, l)
		// A router that restarted may have moved its services to other ports. Discover them again
		// immediately, and report the mapping lost only if that fails.
		delay = 0
	}
}

// acquireLease returns the first service of g that grants a mapping, with its lease.
func (mt *maintainer) acquireLease(ctx context.Context, g gateway) (service, lease, error) {
	var failures []error
	for s := range mt.discoverer.discoverServices(ctx, g) {
		l, err := s.requestFirstLease(ctx, mt.mappingRequest)
		if err == nil {
			return s, l, nil
		}
		failures = append(failures, err)
	}
	return service{}, lease{}, noMappingError(g, failures)
}

// renewUntilLost reports the lease l and renews it through s, until a renewal fails, ctx is
// cancelled or g is no longer the default gateway. It then releases the mapping.
func (mt *maintainer) renewUntilLost(ctx context.Context, g gateway, s service, l lease) {
	for {
		mt.mappingRequest.suggestedExternal = l.external
		mt.reportMapping(ctx, Mapping{l.external, s.protocol})
		if !mt.sleepOnGateway(ctx, g, min(max(l.lifetime/2, minRenewalInterval), maxRenewalInterval)) {
			break
		}
		var err error
		l, err = s.requestMapping(ctx, mt.mappingRequest)
		if err != nil {
			mt.log.Debug("port mapping not renewed", "protocol", s.protocol, "reason", err)
			break
		}
	}
	// On another network, the old gateway's address belongs to an unrelated host.
	if mt.isCurrentGateway(g) {
		if err := s.releaseMapping(ctx, mt.mappingRequest); err != nil {
			mt.log.Debug("port mapping not removed", "protocol", s.protocol, "reason", err)
		}
	}
}

// sleepOnGateway sleeps for d. It returns false early if ctx is cancelled or g is no longer the
// default gateway.
func (mt *maintainer) sleepOnGateway(ctx context.Context, g gateway, d time.Duration) bool {
	for ; ctx.Err() == nil && mt.isCurrentGateway(g); d -= gatewayPollInterval {
		if d <= 0 {
			return true
		}
		select {
		case <-time.After(min(d, gatewayPollInterval)):
		case <-ctx.Done():
		}
	}
	return false
}

func (mt *maintainer) isCurrentGateway(g gateway) bool {
	current, _ := mt.discoverer.findGateway() // on error, current is the zero gateway
	return current == g
}

// reportMapping passes m to onChange, unless it equals the last report or ctx is cancelled.
func (mt *maintainer) reportMapping(ctx context.Context, m Mapping) {
	if m == mt.reported || ctx.Err() != nil {
		return
	}
	if m == (Mapping{}) {
		mt.log.Info("port mapping lost", "external", mt.reported.External)
	} else {
		mt.log.Info("port mapped", "external", m.External, "protocol", m.Protocol)
	}
	mt.reported = m
	mt.onChange(m)
}

package portmap

import (
	"context"
	"errors"
	"math/rand/v2"
	"net/netip"
	"strconv"
	"strings"
	"time"
)

// maxPortAttempts is how many external ports are requested before failing. Unlike the other
// protocols, UPnP requires the client to find a free port.
const maxPortAttempts = 4

// A upnpMapper is a mapper that uses only the actions common to all versions of the WAN connection
// services.
type upnpMapper struct {
	soapService
	externalPort uint16    // zero unless the router may hold a mapping for this mapper
	addedAt      time.Time // when the router last granted it
	permanent    bool      // the router accepts only permanent leases
}

func (m *upnpMapper) externalAddr(ctx context.Context) (netip.Addr, error) {
	result, err := m.invokeAction(ctx, "GetExternalIPAddress")
	if err != nil {
		return netip.Addr{}, err
	}
	addr, err := netip.ParseAddr(strings.TrimSpace(result.ExternalAddr))
	if err != nil || !isUsable(addr) {
		return netip.Addr{}, errors.New(reasonNoExternalAddress)
	}
	return addr, nil
}

func (m *upnpMapper) requestMapping(ctx context.Context, c mappingRequest) (lease, error) {
	addr, err := m.externalAddr(ctx)
	if err == nil && !m.isFresh(ctx, c) {
		err = m.addAnyPort(ctx, c)
	}
	return lease{netip.AddrPortFrom(addr, m.externalPort), leaseTime}, err
}

// isFresh reports whether the mapping for c exists and has more than half its lease left. Querying
// is preferred to adding it again, which makes some routers reload their firewall.
func (m *upnpMapper) isFresh(ctx context.Context, c mappingRequest) bool {
	if m.externalPort == 0 || time.Since(m.addedAt) >= leaseTime/2 {
		return false
	}
	ours, err := m.ownsMapping(ctx, c)
	return err == nil && ours
}

// addAnyPort maps the suggested port of c or, if the router refuses it, a random one.
func (m *upnpMapper) addAnyPort(ctx context.Context, c mappingRequest) (err error) {
	port, held := c.suggestedExternal.Port(), m.externalPort
	for range maxPortAttempts {
		m.externalPort = port
		err = m.addPortMapping(ctx, c)
		if !isFault(err) {
			return err
		}
		// Some routers report a renewal as a conflict. Trying another port would leak the existing
		// mapping.
		if port == held && m.releaseMapping(ctx, c) == nil {
			held = 0
			continue
		}
		// Routers use different codes for a port in use, so any fault may mean that.
		port = uint16(1024 + rand.IntN(1<<16-1024))
	}
	m.externalPort = 0
	return err
}

// addPortMapping maps m.externalPort to the internal port of c, with a permanent lease if the
// router rejects a finite one.
func (m *upnpMapper) addPortMapping(ctx context.Context, c mappingRequest) error {
	seconds := int(leaseTime.Seconds())
	if m.permanent {
		seconds = 0
	}
	_, err := m.invokeAction(ctx, "AddPortMapping", append(m.mappingKey(),
		argument{"NewInternalPort", c.internalPort},
		argument{"NewInternalClient", m.gateway.local},
		argument{"NewEnabled", 1},
		argument{"NewPortMappingDescription", "Punchthrough"},
		argument{"NewLeaseDuration", seconds})...)
	if !m.permanent && (errors.Is(err, errOnlyPermanent) || errors.Is(err, errInvalidArgs)) {
		m.permanent = true
		return m.addPortMapping(ctx, c)
	}
	if err == nil {
		m.addedAt = time.Now()
	}
	return err
}

func (m *upnpMapper) releaseMapping(ctx context.Context, c mappingRequest) error {
	if m.externalPort == 0 {
		return nil
	}
	// A deletion identifies only the external port, which another host may have mapped since a
	// router restart.
	ours, err := m.ownsMapping(ctx, c)
	if ours || isFault(err) {
		_, err = m.invokeAction(ctx, "DeletePortMapping", m.mappingKey()...)
	}
	return err
}

// ownsMapping reports whether m.externalPort is forwarded to the internal port of c on this
// machine.
func (m *upnpMapper) ownsMapping(ctx context.Context, c mappingRequest) (bool, error) {
	entry, err := m.invokeAction(ctx, "GetSpecificPortMappingEntry", m.mappingKey()...)
	if errors.Is(err, errNoSuchEntry) {
		return false, nil
	}
	return strings.TrimSpace(entry.Client) == m.gateway.local.String() &&
		strings.TrimSpace(entry.Port) == strconv.Itoa(int(c.internalPort)), err
}

// mappingKey returns the arguments that identify the mapping. Routers require this order.
func (m *upnpMapper) mappingKey() []argument {
	return []argument{{"NewRemoteHost", ""}, {"NewExternalPort", m.externalPort}, {"NewProtocol", "UDP"}}
}

func isFault(err error) bool {
	_, refused := errors.AsType[faultError](err)
	return refused
}

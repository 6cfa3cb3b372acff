package portmap

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
)

// maxServices is well above the two or three connections that a router lists.
const maxServices = 8

// connectionServices are the service types that map ports. The last two are from DSL Forum TR-064.
var connectionServices = []string{
	"urn:schemas-upnp-org:service:WANIPConnection:2",
	"urn:schemas-upnp-org:service:WANIPConnection:1",
	"urn:schemas-upnp-org:service:WANPPPConnection:1",
	"urn:dslforum-org:service:WANIPConnection:1",
	"urn:dslforum-org:service:WANPPPConnection:1",
}

var errNoConnection = errors.New("the router describes no connection service of its own")

func discoverUPnP(ctx context.Context, g gateway) (mapper, error) {
	return g.discoverUPnPOnSubnet(ctx, findSubnet(g.local))
}

// discoverUPnPOnSubnet returns a mapper for the first gateway device on subnet that has a connection.
func (g gateway) discoverUPnPOnSubnet(ctx context.Context, subnet netip.Prefix) (found mapper, err error) {
	locations, err := g.searchSSDP(ctx, subnet)
	for _, location := range locations {
		deviceHost := g
		deviceHost.addr = netip.MustParseAddr(location.Hostname()) // searchSSDP has validated it
		found, err = deviceHost.openConnectionService(ctx, location)
		if err == nil {
			break
		}
	}
	return found, err
}

// openConnectionService returns a mapper for the first connected service in the description at location.
func (g gateway) openConnectionService(ctx context.Context, location *url.URL) (mapper, error) {
	status, description, err := g.doHTTPRequest(ctx, location, "", "")
	if err != nil {
		return nil, err
	}
	if status != httpStatusOK {
		return nil, fmt.Errorf("HTTP status %d for the router's description", status)
	}
	services, err := g.parseDescription(description, location)
	// A DSL router lists both IP and PPP connections, of which one is up.
	for _, s := range services {
		m := &upnpMapper{soapService: s}
		_, err = m.externalAddr(ctx)
		if err == nil {
			return m, nil
		}
	}
	return nil, err
}

// portOf returns the port of u. ok is false unless u is a plain HTTP URL on the gateway itself.
func (g gateway) portOf(u *url.URL) (port uint16, ok bool) {
	number, err := strconv.ParseUint(cmp.Or(u.Port(), "80"), 10, 16)
	return uint16(number), err == nil && u.Scheme == "http" && u.Hostname() == g.addr.String()
}

// parseDescription returns the connection services on g that description lists, with URLs resolved
// against location. It returns an error if there are none.
func (g gateway) parseDescription(description []byte, location *url.URL) ([]soapService, error) {
	root, err := parseXML(description)
	if err != nil {
		return nil, err
	}
	base, err := location.Parse(root.findText("URLBase"))
	if err != nil {
		return nil, errMalformed
	}
	var services []soapService
	for _, listed := range root.findAll("service") {
		kind := listed.findText("serviceType")
		control, err := base.Parse(listed.findText("controlURL"))
		if err != nil || !slices.Contains(connectionServices, kind) {
			continue
		}
		if _, ok := g.portOf(control); ok && len(services) < maxServices {
			services = append(services, soapService{g, kind, control})
		}
	}
	if len(services) == 0 {
		return nil, errNoConnection
	}
	return services, nil
}

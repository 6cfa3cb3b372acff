package portmap

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
)

// maxResponse bounds an HTTP response, headers included. A router's description
// takes some 3 to 15 KiB.
const maxResponse = 256 << 10

var (
	// errMalformed includes no text from the router, because errors are printed on terminals.
	errMalformed = errors.New("the router's answer is malformed")
	errTooLong   = fmt.Errorf("the router's answer is longer than %d KiB", maxResponse>>10)
)

// A soapService is a UPnP service on the gateway.
type soapService struct {
	gateway gateway
	kind    string
	control *url.URL
}

// An argument's value is a number, an address or a constant, and needs no escaping.
type argument struct {
	name  string
	value any
}

// A soapResult holds the output arguments that are read from any action.
type soapResult struct {
	ExternalAddr, Client, Port string
}

// A faultError is the UPnP error code with which a router rejected an action.
type faultError int

const (
	errInvalidArgs         faultError = 402
	errNotAuthorized       faultError = 606
	errNoSuchEntry         faultError = 714
	errConflict            faultError = 718
	errOnlyPermanent       faultError = 725
	errNoPortMapsAvailable faultError = 728
)

func (f faultError) Error() string {
	return resultCodeError(int(f), map[int]string{
		int(errNotAuthorized):       reasonNotAuthorized,
		int(errConflict):            "the port is taken",
		int(errNoPortMapsAvailable): reasonNoResources,
	}).Error()
}

// invokeAction calls the SOAP action with arguments. A UPnP error is returned as a faultError.
func (s soapService) invokeAction(ctx context.Context, action string, arguments ...argument) (soapResult, error) {
	var body strings.Builder
	fmt.Fprintf(&body, `<?xml version="1.0"?>`+"\n"+`<s:Envelope xmlns:s="http://schemas.xmlsoap.org/soap/envelope/"`+
		` s:encodingStyle="http://schemas.xmlsoap.org/soap/encoding/"><s:Body><u:%s xmlns:u="%s">`, action, s.kind)
	for _, a := range arguments {
		fmt.Fprintf(&body, "<%[1]s>%[2]v</%[1]s>", a.name, a.value)
	}
	fmt.Fprintf(&body, "</u:%s></s:Body></s:Envelope>", action)

	// Some routers match these header names case-sensitively.
	header := fmt.Sprintf("Content-Type: text/xml; charset=\"utf-8\"\r\nSOAPAction: \"%s#%s\"\r\n", s.kind, action)
	status, response, err := s.gateway.doHTTPRequest(ctx, s.control, header, body.String())
	if err != nil {
		return soapResult{}, err
	}
	return parseSOAP(status, response)
}

func parseSOAP(status int, response []byte) (soapResult, error) {
	envelope, err := parseXML(response)
	fault, _ := strconv.Atoi(envelope.findText("errorCode"))
	switch {
	case fault != 0:
		return soapResult{}, faultError(fault)
	case status != httpStatusOK:
		return soapResult{}, fmt.Errorf("HTTP status %d", status)
	default:
		return soapResult{envelope.findText("NewExternalIPAddress"), envelope.findText("NewInternalClient"), envelope.findText("NewInternalPort")}, err
	}
}

// formatRequest returns a GET request for u, or a POST if body is not empty. A parsed URL contains
// no control character, so it cannot inject a header.
func formatRequest(u *url.URL, header, body string) string {
	method := "GET"
	if body != "" {
		method, header = "POST", fmt.Sprintf("%sContent-Length: %d\r\n", header, len(body))
	}
	return fmt.Sprintf("%s %s HTTP/1.1\r\nHost: %s\r\nUser-Agent: punchthrough\r\nConnection: close\r\n%s\r\n%s",
		method, u.RequestURI(), u.Host, header, body)
}

// doHTTPRequest sends one request for u with the given header lines and body. It connects to the
// gateway whatever the host of u, uses no proxy and follows no redirect.
func (g gateway) doHTTPRequest(ctx context.Context, u *url.URL, header, body string) (status int, content []byte, err error) {
	defer func() { err = unwrapSocketError(ctx, err) }()
	port, _ := g.portOf(u)
	conn, err := new(net.Dialer).DialTCP(ctx, "tcp4", netip.AddrPortFrom(g.local, 0), netip.AddrPortFrom(g.addr, port))
	if err != nil {
		return 0, nil, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	// One write, since some routers expect the whole request in their first read.
	if _, err := io.WriteString(conn, formatRequest(u, header, body)); err != nil {
		return 0, nil, err
	}

	limited := &io.LimitedReader{R: conn, N: maxResponse}
	status, content, err = readHTTPResponse(limited)
	if limited.N == 0 {
		return 0, nil, errTooLong
	}
	return status, content, err
}

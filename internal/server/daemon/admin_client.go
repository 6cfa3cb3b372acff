package daemon

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"time"
	"unicode"

	"github.com/punchthrough-net/punchthrough/internal/platform/printable"
)

const (
	adminClientTimeout = 30 * time.Second
	// maxResponseSize exceeds the size of the largest set of rules.
	maxResponseSize = 128 << 20
)

// AdminClient holds the flag of a [Tool] that sends requests to a running daemon.
type AdminClient struct {
	Admin string `default:"${admin}" placeholder:"HOST:PORT" blank:"keep" help:"The daemon's admin address (default: ${default})."`
	// Token, unless it is empty, is sent as the bearer token once the server has proved that it has it.
	Token string `kong:"-"`
}

// dialAddress returns the HOST:PORT at which to connect to the daemon.
func (c AdminClient) dialAddress() (string, error) {
	host, port, err := splitAdminAddress(c.Admin)
	if err != nil {
		return "", err
	}
	if addr, _ := netip.ParseAddr(host); host == "" || addr.IsUnspecified() {
		host = "127.0.0.1"
	}
	return net.JoinHostPort(host, port), nil
}

// URL returns the URL of path on the daemon's admin address.
func (c AdminClient) URL(path string) (string, error) {
	address, err := c.dialAddress()
	return "http://" + address + path, err
}

// An adminConn is one HTTP connection to an admin address, with no proxy and no reconnection.
type adminConn struct {
	*http.ClientConn
	serverAddr net.Addr
}

func dialAdmin(ctx context.Context, address string) (adminConn, error) {
	tcp, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return adminConn{}, err
	}
	transport := http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) { return tcp, nil }}
	conn, err := transport.NewClientConn(ctx, "http", address)
	return adminConn{conn, tcp.RemoteAddr()}, err
}

// SendRequest sends one request for path, and returns the response body, with an error unless the
// status is 200. The body has passed through [printable.JSON], so it is safe to print.
func (c AdminClient) SendRequest(ctx context.Context, method, path string, body io.Reader) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, adminClientTimeout)
	defer cancel()
	address, err := c.dialAddress()
	if err != nil {
		return "", err
	}
	request, err := http.NewRequestWithContext(ctx, method, "http://"+address+path, body)
	if err != nil {
		return "", fmt.Errorf("--admin: %w", err)
	}
	conn, err := dialAdmin(ctx, address)
	if err != nil {
		return "", explainConnectionError(err)
	}
	defer conn.Close()
	if c.Token != "" {
		if err := verifyProof(ctx, conn, c.Token); err != nil {
			return "", err
		}
		request.Header.Set("Authorization", "Bearer "+c.Token)
	}
	response, err := conn.RoundTrip(request)
	if err != nil {
		return "", explainConnectionError(err)
	}
	defer response.Body.Close()
	responseBody, err := io.ReadAll(http.MaxBytesReader(nil, response.Body, maxResponseSize))
	if err == nil && response.StatusCode != http.StatusOK {
		err = newStatusError(response.StatusCode, strings.TrimSpace(string(responseBody)))
	}
	return printable.JSON(string(responseBody)), err
}

func explainConnectionError(err error) error {
	return fmt.Errorf("%w; check that the daemon runs, with this --admin", err)
}

// newStatusError returns the error for a response with status and body. A printable body with
// status 400 is the daemon's own message and is used as it is. Any other is quoted, since another
// program may have sent it.
func newStatusError(status int, body string) error {
	if status == http.StatusBadRequest && !strings.ContainsFunc(body, func(r rune) bool { return !unicode.IsGraphic(r) }) {
		return fmt.Errorf("%.500s", body)
	}
	return fmt.Errorf("the daemon responded with %d %.300q", status, body)
}

var healthTool = Tool{
	Name:    "health",
	Summary: "Check a running daemon's health. The exit status is 0 if it is healthy, and otherwise 1.",
	Command: &healthCommand{},
}

type healthCommand struct{ AdminClient }

func (c *healthCommand) Run(ctx context.Context) error {
	_, err := c.SendRequest(ctx, http.MethodGet, "/healthz", nil)
	if err == nil {
		fmt.Println("ok")
	}
	return err
}

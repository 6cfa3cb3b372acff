package daemon

import (
	"context"
	"crypto/subtle"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.uber.org/zap"

	"github.com/punchthrough-net/punchthrough/internal/platform/cmdline"
)

// Limits of the admin server. Any local user can connect to it.
const (
	maxAdminConns = 128
	// maxAdminHeaderBytes allows for the cookies that other programs have set for localhost.
	maxAdminHeaderBytes  = 16 << 10
	maxAdminHeaderValues = 64
	maxConcurrentScrapes = 8

	adminHeaderTimeout = 5 * time.Second
	// adminRequestTimeout bounds reading a request, and separately writing its response.
	adminRequestTimeout = 30 * time.Second
	adminIdleTimeout    = 2 * time.Minute
)

// listenAdmin listens on configured, or on defaultAddress if configured is nil. It returns nil if
// configured is blank. A failure on defaultAddress is only logged: another daemon on the machine
// may have that port, and players can be served without it.
func listenAdmin(configured *string, defaultAddress string, log *zap.Logger) (net.Listener, error) {
	if configured == nil {
		listener, err := net.Listen("tcp", defaultAddress)
		if err != nil {
			log.Warn("running without /metrics and /healthz; give --admin a free address", zap.Error(err))
		}
		return listener, nil
	}
	if strings.TrimSpace(*configured) == "" {
		return nil, nil
	}
	host, port, err := splitAdminAddress(*configured)
	if err != nil {
		return nil, fmt.Errorf(`%w, or "" for none`, err)
	}
	listener, err := net.Listen("tcp", net.JoinHostPort(host, port))
	return listener, explainListenError(err, "--admin")
}

// splitAdminAddress parses flag as PORT or HOST:PORT. A port alone is on loopback, because metrics
// name games and users.
func splitAdminAddress(flag string) (host, port string, err error) {
	address := cmdline.TrimAddress(flag)
	if isPort(address) {
		return "127.0.0.1", address, nil
	}
	host, port, err = net.SplitHostPort(address)
	if err != nil || !isPort(port) {
		return "", "", fmt.Errorf("--admin: %q is not an admin address; write PORT or HOST:PORT", flag)
	}
	return host, port, nil
}

// adminHosts returns the names that the admin server accepts in a Host header.
func (f *Flags) adminHosts() []Host {
	hosts := append([]Host{"localhost"}, f.AdminHost...)
	if f.Admin != nil {
		if host, _, _ := splitAdminAddress(*f.Admin); host != "" {
			hosts = append(hosts, Host(host))
		}
	}
	return hosts
}

// serveAdmin serves the admin address until its listener is closed. /healthz fails once healthy has
// ended.
func (p *Process) serveAdmin(healthy context.Context) {
	// Timeout buffers the response, so a client that does not read it holds no scrape slot.
	metrics := promhttp.HandlerFor(p.Metrics, promhttp.HandlerOpts{MaxRequestsInFlight: maxConcurrentScrapes, Timeout: adminRequestTimeout})
	p.Admin.Handle("GET /metrics", metrics) // for the status page's relative link
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", p.checkHost(metrics))
	mux.Handle("GET "+readOnlyPrefix+"{key}/", p.checkHost(http.HandlerFunc(p.serveWithReadOnlyKey)))
	mux.Handle("/", p.checkHost(http.NewCrossOriginProtection().Handler(http.HandlerFunc(p.serveWithToken))))
	// /healthz has no host check: load balancers use any name, and the response is not secret.
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, r *http.Request) {
		p.adminToken.addProof(w, r)
		if healthy.Err() != nil {
			http.Error(w, "shutting down", http.StatusServiceUnavailable)
			return
		}
		for _, warning := range p.Warnings() {
			if warning.Fatal {
				http.Error(w, warning.Text, http.StatusServiceUnavailable)
				return
			}
		}
		_, _ = io.WriteString(w, "ok\n")
	})
	errorLog, _ := zap.NewStdLogAt(p.Log, zap.DebugLevel) // fails only for an unknown level
	server := http.Server{
		Handler: mux, ErrorLog: errorLog, ConnState: new(connEvictor).trackState,
		MaxHeaderBytes: maxAdminHeaderBytes, MaxHeaderValueCount: maxAdminHeaderValues,
		ReadHeaderTimeout: adminHeaderTimeout, ReadTimeout: adminRequestTimeout, WriteTimeout: adminRequestTimeout, IdleTimeout: adminIdleTimeout,
	}
	defer server.Close()
	_ = server.Serve(p.admin)
}

// serveWithToken passes r to [Process.Admin] if it has the admin token as its bearer token.
func (p *Process) serveWithToken(w http.ResponseWriter, r *http.Request) {
	token, _ := p.adminToken.currentToken()
	scheme, presented, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if token == "" || !strings.EqualFold(scheme, "Bearer") || !secretsEqual(strings.TrimSpace(presented), token) {
		p.refuseUnauthorized(w)
		return
	}
	p.Admin.ServeHTTP(w, r)
}

// serveWithReadOnlyKey passes r to [Process.Admin] if its path starts with [ReadOnlyPath], which it strips.
// A cookie would not do: browsers send cookies to every port of a host, including other users' servers.
func (p *Process) serveWithReadOnlyKey(w http.ResponseWriter, r *http.Request) {
	token, _ := p.adminToken.currentToken()
	key := r.PathValue("key")
	if token == "" || !secretsEqual(key, deriveReadOnlyKey(token)) {
		p.refuseUnauthorized(w)
		return
	}
	w.Header().Set("Referrer-Policy", "no-referrer")
	http.StripPrefix(readOnlyPrefix+key, p.Admin).ServeHTTP(w, r)
}

func secretsEqual(a, b string) bool { return subtle.ConstantTimeCompare([]byte(a), []byte(b)) == 1 }

func (p *Process) refuseUnauthorized(w http.ResponseWriter) {
	message := "the admin token is missing or wrong; it is in " + adminTokenFile + " in the daemon's state directory. " +
		"For the status page, open the link that 'rendezvousd status' prints."
	if _, err := p.adminToken.currentToken(); err != nil {
		message = "the daemon could not read or create its admin token, so the admin API is closed; see its log"
	}
	w.Header().Set("WWW-Authenticate", "Bearer")
	w.Header().Set("Connection", "close") // so that the body is not read
	http.Error(w, message, http.StatusUnauthorized)
}

// checkHost passes a request to next only if its Host header is an IP address or one of adminHosts.
// That stops DNS rebinding, in which a web page makes its own name resolve to this address.
func (p *Process) checkHost(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		host := strings.TrimSuffix((&url.URL{Host: r.Host}).Hostname(), ".")
		known := slices.ContainsFunc(p.adminHosts, func(h Host) bool { return h != "" && strings.EqualFold(strings.TrimSuffix(string(h), "."), host) })
		if _, err := netip.ParseAddr(host); err != nil && !known {
			http.Error(w, fmt.Sprintf("this server does not accept the host name %.253q; use its IP address, or allow the name with --admin-host", host), http.StatusMisdirectedRequest)
			return
		}
		next.ServeHTTP(w, r)
	})
}

func (p *Process) checkAdmin(time.Time) []Warning {
	if p.admin.Addr().(*net.TCPAddr).IP.IsLoopback() {
		return nil
	}
	return []Warning{{Kind: "admin_exposed", Text: "the admin address is not on loopback, where /metrics needs no token and the token travels unencrypted; " +
		"restrict it with a firewall, or give --admin 127.0.0.1:PORT and reach it through SSH"}}
}

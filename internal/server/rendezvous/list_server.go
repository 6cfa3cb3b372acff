package rendezvous

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/punchthrough-net/punchthrough/internal/platform/printable"
	"github.com/punchthrough-net/punchthrough/internal/platform/ratelimit"
	"github.com/punchthrough-net/punchthrough/internal/protocol/listing"
	"github.com/punchthrough-net/punchthrough/internal/protocol/lobby"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/internal/server/signaling"
)

const (
	maxHTTPConns = 4096
	// maxHTTPConnsPerIP allows 200 launchers behind one address.
	maxHTTPConnsPerIP  = 256
	maxHTTPHeaderBytes = 16 << 10
	// maxHTTPHeaderValues bounds the parsed header, in which a 4-byte field takes about 100 bytes.
	maxHTTPHeaderValues = 64
	httpTimeout         = 10 * time.Second
)

// A listServer serves the list of public sessions as JSON, to launchers and browsers. It passes
// WebSocket handshakes on to the relay.
type listServer struct {
	listeners           []net.Listener
	server              http.Server
	signaling           *signaling.Server
	admitWebSocket      func(net.Conn, *http.Request)
	trustedProxies      []netip.Prefix
	meter               *listMeter
	conns               *ratelimit.ConcurrencyLimit
	underMemoryPressure func() bool // nil if memory does not limit connections
}

func newListServer(config Config) *listServer {
	s := &listServer{conns: ratelimit.NewConcurrencyLimit(min(config.MaxPerIP, maxHTTPConnsPerIP)), underMemoryPressure: config.UnderMemoryPressure}
	s.meter, s.trustedProxies = newListMeter(config.Quota), config.TrustedProxies
	errorLog, _ := zap.NewStdLogAt(config.Log, zap.DebugLevel) // fails only for an unknown level
	s.server = http.Server{
		Handler: s, ErrorLog: errorLog, MaxHeaderBytes: maxHTTPHeaderBytes, MaxHeaderValueCount: maxHTTPHeaderValues,
		ReadTimeout: httpTimeout, WriteTimeout: httpTimeout,
	}
	return s
}

// addListener takes ownership of listener. It serves HTTPS if tlsConfig is not nil.
func (s *listServer) addListener(listener net.Listener, tlsConfig *tls.Config) {
	listener = newLimitedListener(listener, s)
	if tlsConfig != nil {
		listener = tls.NewListener(listener, tlsConfig)
	}
	s.listeners = append(s.listeners, listener)
}

func (s *listServer) serveListener(listener net.Listener) error {
	err := s.server.Serve(listener)
	if errors.Is(err, http.ErrServerClosed) || errors.Is(err, net.ErrClosed) {
		return nil
	}
	return err
}

func (s *listServer) closeListeners() {
	s.server.Close()
	for _, listener := range s.listeners {
		listener.Close() // server.Close closes only the listeners passed to Serve
	}
}

func (s *listServer) ServeHTTP(response http.ResponseWriter, request *http.Request) {
	if request.URL.Path == wire.WebSocketPath {
		s.handleWebSocket(response, request)
		return
	}
	header := response.Header()
	header.Set("Content-Type", "application/json")
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Cache-Control", "max-age=1")
	header.Set("Access-Control-Allow-Origin", "*")
	header.Set("Access-Control-Expose-Headers", "*")
	if request.Method != http.MethodGet {
		header.Set("Allow", "GET, HEAD, OPTIONS")
	}
	if request.Method == http.MethodOptions {
		header.Set("Access-Control-Allow-Headers", "*")
		header.Set("Access-Control-Max-Age", "86400")
		response.WriteHeader(http.StatusNoContent)
		return
	}
	status, body := s.handleSearch(request)
	var content bytes.Buffer
	_ = printable.WriteJSON(&content, body) // every body can be encoded
	if refusal, isRefusal := body.(errorResponse); isRefusal {
		if refusal.RetryAfterSeconds > 0 {
			header.Set("Retry-After", fmt.Sprint(refusal.RetryAfterSeconds))
		}
		response.WriteHeader(status)
		_, _ = content.WriteTo(response) // fails only if the client has disconnected
		return
	}
	// The tag depends only on the content, so it is valid at every node and after a restart.
	digest := sha256.Sum256(content.Bytes())
	header.Set("ETag", fmt.Sprintf(`"%x"`, digest[:8]))
	http.ServeContent(response, request, "", time.Time{}, bytes.NewReader(content.Bytes()))
}

// handleWebSocket moves the connection of request from the limits and the quota of the list to those of
// players' streams.
func (s *listServer) handleWebSocket(response http.ResponseWriter, request *http.Request) {
	conn, _, err := http.NewResponseController(response).Hijack()
	if err != nil {
		return // the client has disconnected
	}
	transport := conn
	if secured, ok := conn.(*tls.Conn); ok {
		transport = secured.NetConn()
	}
	transport.(*countedConn).detachFromList()
	s.admitWebSocket(applyForwardedFor(conn, request.Header, s.trustedProxies), request)
}

type errorResponse struct {
	Error             string `json:"error"`
	RetryAfterSeconds uint32 `json:"retry_after,omitempty"`
}

func (s *listServer) handleSearch(request *http.Request) (status int, body any) {
	if request.URL.Path != "/sessions" {
		return http.StatusNotFound, errorResponse{Error: "the list is at /sessions"}
	}
	if request.Method != http.MethodGet && request.Method != http.MethodHead {
		return http.StatusMethodNotAllowed, errorResponse{Error: "the list is read with GET"}
	}
	searchRequest, err := parseFind(request.URL.RawQuery)
	if err != nil {
		return http.StatusBadRequest, errorResponse{Error: err.Error()}
	}
	switch response := s.signaling.Search(parseRemoteAddr(request.RemoteAddr), searchRequest); {
	case response.Status.Code == wire.StatusRateLimited:
		return http.StatusTooManyRequests, errorResponse{"too many searches from this address; wait a second", 1}
	case response.Status.Code == wire.StatusServerFull:
		return http.StatusServiceUnavailable, errorResponse{"the server is busy with players; try again in a few seconds", 5}
	case response.Status.Code == wire.StatusQuotaSpent:
		return http.StatusTooManyRequests, errorResponse{response.Status.Detail, response.RetryAfterSeconds}
	case response.Status != lobby.Allowed:
		return http.StatusBadRequest, errorResponse{Error: response.Status.Detail}
	default:
		return http.StatusOK, listing.NewPage(response)
	}
}

func parseFind(rawQuery string) (*wire.SearchRequest, error) {
	parameters, err := url.ParseQuery(rawQuery)
	if err != nil {
		return nil, err
	}
	searchRequest := &wire.SearchRequest{Game: wire.Game{Name: wire.TunnelGame}}
	for _, name := range slices.Sorted(maps.Keys(parameters)) {
		for _, value := range parameters[name] {
			if err := setParameter(searchRequest, name, value); err != nil {
				return nil, fmt.Errorf("%.32s: %w", name, err)
			}
		}
	}
	return searchRequest, nil
}

func setParameter(searchRequest *wire.SearchRequest, name, value string) (err error) {
	switch q := &searchRequest.Query; name {
	case "game":
		searchRequest.Game.Name = value
	case "version":
		searchRequest.Game.Version = value
	case "name":
		q.Name = value
	case "filter":
		var filter wire.Filter
		filter, err = listing.ParseFilter(value)
		q.Filters = append(q.Filters, filter)
	case "joinable":
		q.Joinable, err = parseBoolParameter(value)
	case "order":
		q.Order, q.Property, err = listing.ParseOrder(value)
		if q.Order == wire.OrderByPing {
			err = errors.New("an HTTP client has no estimated ping; expected players, name, age or property:KEY")
		}
	case "reverse":
		q.Reverse, err = parseBoolParameter(value)
	case "offset":
		q.Offset, err = parseCountParameter(value)
	case "limit":
		q.Limit, err = parseCountParameter(value)
	default:
		err = errors.New("no such parameter; there are game, version, name, filter, joinable, order, reverse, offset and limit")
	}
	return err
}

// parseBoolParameter parses value as a boolean. A parameter without a value is true.
func parseBoolParameter(value string) (bool, error) {
	on, err := strconv.ParseBool(cmp.Or(strings.TrimSpace(value), "true"))
	if err != nil {
		return false, fmt.Errorf("%.32q is neither true nor false", value)
	}
	return on, nil
}

func parseCountParameter(value string) (uint32, error) {
	count, err := strconv.ParseUint(cmp.Or(strings.TrimSpace(value), "0"), 10, 32)
	if err != nil {
		return 0, fmt.Errorf("%.32q is not a whole number from 0 to 4294967295", value)
	}
	return uint32(count), nil
}

func parseRemoteAddr(remote string) netip.Addr {
	parsed, _ := netip.ParseAddrPort(remote) // valid for every TCP connection
	return parsed.Addr()
}

// Package status serves the status page on the admin address of rendezvousd.
//
// It has no goroutine and no stored state: each request reads the server's current state, and the
// browser keeps the history that it plots.
package status

import (
	"embed"
	"io/fs"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/punchthrough-net/punchthrough/internal/platform/buildinfo"
	"github.com/punchthrough-net/punchthrough/internal/platform/printable"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/internal/server/daemon"
	"github.com/punchthrough-net/punchthrough/internal/server/quota"
	"github.com/punchthrough-net/punchthrough/internal/server/rendezvous"
)

const (
	pageSize = 25
	// contentSecurityPolicy lets the page load only its own files, and forbids framing.
	contentSecurityPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
		"base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)

//go:embed page
var files embed.FS

type statusHandler struct {
	server   *rendezvous.Server
	quota    *quota.Tracker
	metrics  prometheus.Gatherer
	warnings func() []daemon.Warning
	started  time.Time
}

// Mount registers the page for server at / on the admin address of process, and its resources under
// /status/. tracker is nil if traffic has no limit.
func Mount(process *daemon.Process, server *rendezvous.Server, tracker *quota.Tracker) {
	s := statusHandler{server, tracker, process.Metrics, process.Warnings, time.Now()}
	page, _ := fs.Sub(files, "page") // fails only for an invalid path
	for pattern, handler := range map[string]http.HandlerFunc{
		"GET /{$}":                  func(w http.ResponseWriter, r *http.Request) { http.ServeFileFS(w, r, page, "index.html") },
		"GET /status/{file}":        func(w http.ResponseWriter, r *http.Request) { http.ServeFileFS(w, r, page, r.PathValue("file")) },
		"GET /status/now.json":      s.serveNow,
		"GET /status/sessions.json": s.serveSessions,
	} {
		process.Admin.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Security-Policy", contentSecurityPolicy)
			w.Header().Set("X-Content-Type-Options", "nosniff")
			w.Header().Set("Cache-Control", "no-store")
			handler(w, r)
		})
	}
}

type snapshot struct {
	URL        string                   `json:"url"`
	Version    string                   `json:"version"`
	Started    time.Time                `json:"started"`
	Now        time.Time                `json:"now"`
	KeyExpires time.Time                `json:"key_expires,omitzero"`
	KeyLineage string                   `json:"key_lineage"`
	Warnings   []daemon.Warning         `json:"warnings,omitempty"`
	Relays     []rendezvous.RelayStatus `json:"relays"`
	Nodes      []string                 `json:"nodes,omitempty"`
	Budget     *quota.Report            `json:"budget,omitempty"`
	Metrics    map[string][]sample      `json:"metrics"`
}

// A sample is one line of Prometheus's text format, so a histogram has one per bucket.
type sample struct {
	Labels map[string]string `json:"labels,omitempty"`
	Value  float64           `json:"value"`
}

func (s statusHandler) serveNow(w http.ResponseWriter, _ *http.Request) {
	keys := s.server.Keys()
	var nodes []string
	for _, node := range s.server.Nodes() {
		nodes = append(nodes, node.Address())
	}
	writeJSON(w, snapshot{
		URL: s.server.URL().String(), Version: buildinfo.Version(), Started: s.started, Now: time.Now(),
		KeyExpires: keys.Expires(), KeyLineage: keys.SeedFingerprint(), Warnings: s.warnings(), Relays: s.server.Relays(), Nodes: nodes,
		Budget: s.quota.Report(time.Now()), Metrics: s.gatherSamples(),
	})
}

func (s statusHandler) gatherSamples() map[string][]sample {
	families, _ := s.metrics.Gather() // on error, the other collectors' results are still valid
	samples := map[string][]sample{}
	for _, family := range families {
		name := family.GetName()
		if strings.HasPrefix(name, "go_") || name == "relay_user_bytes_total" {
			continue // numerous, and not shown on the page
		}
		for _, metric := range family.GetMetric() {
			for _, bucket := range metric.GetHistogram().GetBucket() {
				le := map[string]string{"le": strconv.FormatFloat(bucket.GetUpperBound(), 'g', -1, 64)}
				samples[name+"_bucket"] = append(samples[name+"_bucket"], sample{le, float64(bucket.GetCumulativeCount())})
			}
			if metric.GetHistogram() == nil {
				labels := map[string]string{}
				for _, label := range metric.GetLabel() {
					labels[label.GetName()] = label.GetValue()
				}
				samples[name] = append(samples[name], sample{labels, metric.GetCounter().GetValue() + metric.GetGauge().GetValue()})
			}
		}
	}
	return samples
}

type sessionPage struct {
	Sessions []session `json:"sessions"`
	// Next is the first code of the next page, or empty on the last page.
	Next string `json:"next,omitempty"`
}

type session struct {
	Code       string     `json:"code"`
	Game       string     `json:"game"`
	Version    string     `json:"version"`
	Name       string     `json:"name"`
	Public     bool       `json:"public"`
	Phase      wire.Phase `json:"phase"`
	Players    int        `json:"players"`
	MaxPlayers int        `json:"max_players"`
	Created    time.Time  `json:"created,omitzero"`
}

func (s statusHandler) serveSessions(w http.ResponseWriter, r *http.Request) {
	var from wire.Code
	if text := r.URL.Query().Get("from"); text != "" {
		var err error
		from, err = wire.ParseCode(text)
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
	}
	page := sessionPage{Sessions: []session{}}
	for i, info := range s.server.Signaling().Sessions(from, pageSize+1) {
		if i == pageSize {
			page.Next = info.Code.String()
			break
		}
		page.Sessions = append(page.Sessions, session{
			info.Code.String(), info.Game.Name, info.Game.Version, info.Name, info.Public, info.Phase, info.Players, info.MaxPlayers, info.Created,
		})
	}
	writeJSON(w, page)
}

func writeJSON(w http.ResponseWriter, body any) {
	w.Header().Set("Content-Type", "application/json")
	_ = printable.WriteJSON(w, body) // fails only if the client has disconnected
}

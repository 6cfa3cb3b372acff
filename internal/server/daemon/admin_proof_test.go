package daemon

import (
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"
)

func TestAdminClientSendsTokenOnlyToServerThatHasIt(t *testing.T) {
	runWhileServing(t, func(*Process) {}, func(admin AdminClient) {
		for name, handler := range map[string]http.Handler{
			"a server that accepts every request": http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}),
			"a proxy to the daemon":               httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: admin.Admin}),
		} {
			other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if dump, _ := httputil.DumpRequest(r, true); strings.Contains(string(dump), admin.Token) {
					t.Errorf("%s received the token", name)
				}
				handler.ServeHTTP(w, r)
			}))
			client := AdminClient{Admin: other.Listener.Addr().String(), Token: admin.Token}
			_, err := client.SendRequest(t.Context(), http.MethodGet, "/metrics", nil)
			expectError(t, err, "the token was not sent")
			other.Close()
		}
	})
}

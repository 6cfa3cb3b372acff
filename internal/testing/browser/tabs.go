//go:build linux

package browser

import (
	"context"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// OpenTab shows pageURL in a new foreground tab of Chromium, which hides every [Page]. It returns a
// function that closes the tab as a user does. The browser must have opened a page before.
func (b *Browser) OpenTab(t testing.TB, pageURL string) (closeTab func()) {
	t.Helper()
	var tab struct{ ID string }
	failOnError(t, json.Unmarshal(b.callDevTools(t, "/json/new?"+url.QueryEscape(pageURL)), &tab))
	return func() { b.callDevTools(t, "/json/close/"+tab.ID) }
}

// callDevTools requests path from Chromium's DevTools HTTP interface, and returns the response's body.
// That attaches no debugger, which would turn off the throttling of hidden tabs.
func (b *Browser) callDevTools(t testing.TB, path string) []byte {
	t.Helper()
	portFile, err := os.ReadFile(filepath.Join(b.profile, "DevToolsActivePort"))
	failOnError(t, err)
	port, _, _ := strings.Cut(string(portFile), "\n")
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPut, "http://127.0.0.1:"+port+path, nil)
	failOnError(t, err)
	client := http.Client{Timeout: waitTimeout, Transport: &http.Transport{DisableKeepAlives: true, DialContext: b.dialInNamespace}}
	response, err := client.Do(request)
	failOnError(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	failOnError(t, err)
	return body
}

func (b *Browser) dialInNamespace(ctx context.Context, network, address string) (conn net.Conn, err error) {
	err = b.namespace.Do(func() error {
		conn, err = new(net.Dialer).DialContext(ctx, network, address)
		return err
	})
	return conn, err
}

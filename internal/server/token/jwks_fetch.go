package token

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/platform/files"
)

const (
	// fetchTimeout bounds one download, including its redirects.
	fetchTimeout  = 5 * time.Second
	maxRedirects  = 3
	maxHeaderSize = 64 << 10
)

var jwksClient = &http.Client{
	Timeout:   fetchTimeout,
	Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true, MaxResponseHeaderBytes: maxHeaderSize},
	CheckRedirect: func(request *http.Request, previous []*http.Request) error {
		if len(previous) > maxRedirects {
			return fmt.Errorf("more than %d redirects", maxRedirects)
		}
		if previous[0].URL.Scheme == "https" && request.URL.Scheme != "https" {
			return errors.New("a redirect leaves HTTPS")
		}
		return checkJWKSURL(request.URL)
	},
}

// checkJWKSURL rejects a location from which an on-path attacker could substitute keys.
func checkJWKSURL(location *url.URL) error {
	addr, _ := netip.ParseAddr(location.Hostname())
	isLoopback := addr.IsLoopback() || strings.EqualFold(location.Hostname(), "localhost")
	if location.Hostname() != "" && (location.Scheme == "https" || location.Scheme == "http" && isLoopback) {
		return nil
	}
	return errors.New("the URL of a JWKS must start with https://HOST, or with http:// and a loopback address")
}

// fetchJWKS downloads the document at location. Its errors omit location, which may contain a credential.
func fetchJWKS(ctx context.Context, location string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, location, nil)
	if err != nil {
		return "", errors.Unwrap(err)
	}
	request.Header.Set("Accept", "application/jwk-set+json, application/json")
	response, err := jwksClient.Do(request)
	if err != nil {
		return "", errors.Unwrap(err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return "", fmt.Errorf("the HTTP status is %d; expected 200", response.StatusCode)
	}
	return files.DecodeText(response.Body, "the response", maxJWKSSize)
}

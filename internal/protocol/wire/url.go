package wire

import (
	"crypto/ed25519"
	"encoding/base32"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// DefaultPort is the server's port where a URL names none.
const DefaultPort = 3478

// keyEncoding is case-insensitive, can be read aloud, and is selected whole by a double click.
var keyEncoding = base32.StdEncoding.WithPadding(base32.NoPadding)

// FormatKey returns key in lower-case base32.
func FormatKey(key [32]byte) string { return strings.ToLower(keyEncoding.EncodeToString(key[:])) }

// ParseKey parses the output of [FormatKey], ignoring case.
func ParseKey(text string) ([32]byte, error) {
	const length = 52
	if count := utf8.RuneCountInString(text); count != length {
		return [32]byte{}, fmt.Errorf("a key has %d characters, not %d", length, count)
	}
	key, err := keyEncoding.DecodeString(strings.ToUpper(text))
	if err != nil || len(key) != 32 {
		return [32]byte{}, errors.New("a key has only letters and the digits 2 to 7")
	}
	return [32]byte(key), nil
}

// A ServerURL says where a server is and which key it must prove:
// punch://HOST:PORT/KEY, with ?tls=PORT if it also takes TLS.
type ServerURL struct {
	Host    string
	Port    uint16
	TLSPort uint16
	Root    [ed25519.PublicKeySize]byte
}

// ParseServerURL parses text, ignoring case, whitespace, text before the scheme and trailing punctuation.
func ParseServerURL(text string) (ServerURL, error) {
	server, rest, err := CutServerURL(text)
	if err == nil && len(rest) > 0 {
		err = newURLError(errors.New("it goes on after the key, as an invite does"))
	}
	return server, err
}

// CutServerURL is [ParseServerURL] for a URL that may have more path segments
// after the key, which it returns.
func CutServerURL(text string) (server ServerURL, rest []string, err error) {
	// Mail and chat programs wrap long lines, and a pasted URL may include preceding words, quotes, brackets
	// or a full stop.
	text = normalizeURLText(text)
	if text == "" {
		return server, nil, newURLError(errors.New("it is empty"))
	}
	_, text, found := strings.Cut(text, urlScheme)
	if !found {
		return server, nil, newURLError(errors.New("it does not start with punch://"))
	}
	parsed, err := url.Parse(urlScheme + strings.TrimRightFunc(text, func(r rune) bool {
		return unicode.In(r, unicode.Punct, unicode.Symbol)
	}))
	if err != nil {
		return server, nil, newURLError(errors.Unwrap(err))
	}
	segments := strings.FieldsFunc(parsed.Path, func(r rune) bool { return r == '/' })
	server.Host, err = ParseHost(parsed.Hostname())
	if err != nil {
		return server, nil, newURLError(err)
	}
	if len(segments) == 0 {
		return server, nil, newURLError(errors.New("it has no key"))
	}
	server.Root, err = ParseKey(segments[0])
	if err != nil {
		return server, nil, newURLError(err)
	}
	server.Port = DefaultPort
	if port := parsed.Port(); port != "" {
		server.Port, err = ParsePort(port)
		if err != nil {
			return server, nil, newURLError(err)
		}
	}
	if port := parsed.Query().Get("tls"); port != "" {
		server.TLSPort, err = ParsePort(port)
		if err != nil {
			return server, nil, newURLError(err)
		}
	}
	return server, segments[1:], nil
}

// normalizeURLText returns text in lower case, without whitespace and invisible characters.
func normalizeURLText(text string) string {
	return strings.ToLower(strings.Join(strings.FieldsFunc(text, isBlank), ""))
}

func newURLError(cause error) error {
	return fmt.Errorf("bad server URL: %w; use the whole line that rendezvousd prints, punch://HOST:PORT/KEY", cause)
}

// isHostName reports whether host is a lower-case DNS name. It avoids package regexp, which would enlarge
// every game's binary.
func isHostName(host string) bool {
	const letters = "abcdefghijklmnopqrstuvwxyz_"
	var label string
	for label = range strings.SplitSeq(strings.TrimSuffix(host, "."), ".") {
		if label == "" || strings.Trim(label, letters+"0123456789-") != "" {
			return false
		}
	}
	// A last label of only digits indicates a mistyped IP address.
	return strings.ContainsAny(label, letters)
}

// ParseHost parses text as a host name or a unicast IP address, and returns it in lower case.
func ParseHost(text string) (string, error) {
	const maxNameLength = 253
	host := strings.ToLower(text)
	addr, err := netip.ParseAddr(host)
	switch {
	case host == "":
		return "", errors.New("it has no host")
	case addr.Unmap().IsUnspecified() || addr.IsMulticast() || addr.Zone() != "":
		return "", fmt.Errorf("%q is not an address that others can reach", text)
	case err != nil && (len(host) > maxNameLength || !isHostName(host)):
		return "", fmt.Errorf("%q is not a host name or an IP address", text)
	}
	return host, nil
}

// ParsePort parses text as a port from 1 to 65535.
func ParsePort(text string) (uint16, error) {
	port, err := strconv.ParseUint(text, 10, 16)
	if err != nil || port == 0 {
		return 0, fmt.Errorf("%q is not a port from 1 to 65535", text)
	}
	return uint16(port), nil
}

// Address returns the server's HOST:PORT.
func (s ServerURL) Address() string { return net.JoinHostPort(s.Host, strconv.Itoa(int(s.Port))) }

// String formats the URL.
func (s ServerURL) String() string { return s.FormatWithSegments() }

// FormatWithSegments formats the URL with more path segments after the key.
func (s ServerURL) FormatWithSegments(segments ...string) string {
	formatted := url.URL{Scheme: "punch", Host: s.Address(), Path: "/" + FormatKey(s.Root)}
	if s.TLSPort != 0 {
		formatted.RawQuery = "tls=" + strconv.Itoa(int(s.TLSPort))
	}
	return formatted.JoinPath(segments...).String()
}

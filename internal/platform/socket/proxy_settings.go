//go:build !js

package socket

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"path"
	"slices"
	"strings"
	"unicode"
)

// localHostsPattern is the bypass entry that matches every host name without a dot.
const localHostsPattern = "<local>"

// proxySettings is the manual proxy configuration of Windows or macOS. The zero value selects no proxy.
type proxySettings struct {
	// proxy is in the syntax of [ParseProxy].
	proxy string
	// bypass has host patterns with * as a wildcard, subnets, and localHostsPattern.
	bypass []string
}

// FindSystemProxy returns the proxy for address, a host and port, or nil. That is the result of
// [ProxyFromEnvironment] or, if no variable names a valid proxy, the manual setting of Windows or macOS.
func FindSystemProxy(address string) (*url.URL, error) {
	via, environmentErr := ProxyFromEnvironment(address)
	if via != nil || isExemptFromProxy(address) {
		return via, nil
	}
	via, err := readProxySettings().selectProxy(address)
	if via != nil {
		return via, nil
	}
	return nil, cmp.Or(environmentErr, err)
}

// selectProxy returns the proxy for address, a host and port, or nil.
func (s proxySettings) selectProxy(address string) (*url.URL, error) {
	if s.proxy == "" || slices.ContainsFunc(s.bypass, func(pattern string) bool { return matchesBypass(pattern, address) }) {
		return nil, nil
	}
	via, err := ParseProxy(s.proxy)
	if err != nil {
		return nil, fmt.Errorf("the system's proxy setting: %w", err)
	}
	return via, nil
}

// matchesBypass reports whether pattern, an entry of proxySettings.bypass, matches address.
func matchesBypass(pattern, address string) bool {
	pattern, address = strings.ToLower(pattern), strings.ToLower(address)
	host, _, _ := net.SplitHostPort(address)
	if pattern == localHostsPattern {
		return !strings.ContainsAny(host, ".:")
	}
	if network, bits, isSubnet := strings.Cut(pattern, "/"); isSubnet {
		for !strings.Contains(network, ":") && strings.Count(network, ".") < 3 {
			network += ".0" // macOS writes 169.254/16
		}
		subnet, _ := netip.ParsePrefix(network + "/" + bits)
		addr, _ := netip.ParseAddr(host)
		return subnet.Contains(addr)
	}
	removeBrackets := func(text string) string { return strings.ReplaceAll(strings.ReplaceAll(text, "[", ""), "]", "") }
	matchesHost, _ := path.Match(removeBrackets(pattern), host)
	matchesAddress, _ := path.Match(removeBrackets(pattern), removeBrackets(address))
	return matchesHost || matchesAddress
}

// parseWindowsProxy converts the registry values ProxyServer and ProxyOverride, which are lists. An entry
// of servers is [PROTOCOL=][SCHEME://]HOST[:PORT], as Microsoft documents for WINHTTP_PROXY_INFO.
func parseWindowsProxy(servers, override string) proxySettings {
	isSeparator := func(r rune) bool { return r == ';' || unicode.IsSpace(r) }
	byProtocol := map[string]string{}
	for _, entry := range strings.FieldsFunc(servers, isSeparator) {
		protocol, server, hasProtocol := strings.Cut(entry, "=")
		if !hasProtocol {
			protocol, server = "", entry
		}
		protocol = strings.ToLower(protocol)
		if protocol == "socks" && server != "" && !strings.Contains(server, "://") {
			server = "socks://" + server
		}
		byProtocol[protocol] = cmp.Or(byProtocol[protocol], server)
	}
	return proxySettings{
		proxy:  cmp.Or(byProtocol["https"], byProtocol[""], byProtocol["socks"], byProtocol["http"]),
		bypass: strings.FieldsFunc(override, isSeparator),
	}
}

// parseScutilProxy converts the output of "scutil --proxy". It skips the nested dictionaries, which
// apply to single interfaces or domains.
func parseScutilProxy(output string) (settings proxySettings) {
	values := map[string]string{}
	var enclosingKeys []string
	for line := range strings.Lines(output) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), " : ")
		switch {
		case strings.HasSuffix(key+value, "> {"):
			enclosingKeys = append(enclosingKeys, key)
		case key == "}" && len(enclosingKeys) > 0:
			enclosingKeys = enclosingKeys[:len(enclosingKeys)-1]
		case len(enclosingKeys) == 1:
			values[key] = value
		case len(enclosingKeys) == 2 && enclosingKeys[1] == "ExceptionsList":
			settings.bypass = append(settings.bypass, value)
		}
	}
	if values["ExcludeSimpleHostnames"] == "1" {
		settings.bypass = append(settings.bypass, localHostsPattern)
	}
	formatProxy := func(protocol, scheme string) string {
		if values[protocol+"Enable"] != "1" {
			return ""
		}
		return scheme + "://" + net.JoinHostPort(values[protocol+"Proxy"], values[protocol+"Port"])
	}
	// The HTTPS setting names a plain HTTP proxy that accepts CONNECT.
	settings.proxy = cmp.Or(formatProxy("HTTPS", "http"), formatProxy("SOCKS", "socks"), formatProxy("HTTP", "http"))
	return settings
}

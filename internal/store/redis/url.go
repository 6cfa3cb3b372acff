package redis

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"time"

	goredis "github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"

	"github.com/punchthrough-net/punchthrough/internal/platform/pemfile"
)

const (
	dialTimeout = time.Second
	callTimeout = 2 * time.Second
	// A node uses two connections. The pool is large because go-redis dials only once a second
	// after as many failed dials as the pool size.
	poolSize = 1024
)

// A target is a parsed URL.
type target struct {
	// address contains no password, so it may be logged.
	address string
	tls     *tls.Config
	caFile  string
	connect func() goredis.UniversalClient
}

// errMalformedURL replaces the parsers' errors, which quote input that may be part of a password.
var errMalformedURL = errors.New("it is not like redis://:PASSWORD@HOST:6379; " +
	"in a password, percent-encode all but letters and digits, such as %40 for @")

// trimQuotes removes from text the quotes that Docker's environment files keep.
func trimQuotes(text string) string {
	text = strings.TrimSpace(text)
	if strings.IndexAny(text, `"'`) == 0 {
		return strings.TrimSuffix(text[1:], text[:1])
	}
	return text
}

func parseURL(text string) (*target, error) {
	u, err := url.Parse(trimQuotes(text))
	if err != nil || u.Opaque != "" || strings.Contains(text, "#") || strings.Contains(u.EscapedPath()+u.RawQuery, "@") {
		return nil, errMalformedURL
	}
	if u.Scheme != "redis" && u.Scheme != "rediss" && u.Scheme != "unix" {
		return nil, errors.New("it must begin with redis://, rediss:// for TLS, or unix://")
	}
	if u.Scheme != "unix" && u.Hostname() == "" {
		return nil, errors.New("it has no host")
	}
	query, err := url.ParseQuery(u.RawQuery)
	if err != nil {
		return nil, errMalformedURL
	}
	t := &target{address: cmp.Or(u.Host, u.Path), caFile: query.Get("ca_file")}
	cluster, err := strconv.ParseBool(cmp.Or(query.Get("cluster"), "false"))
	if err != nil {
		return nil, errors.New("cluster must be true or false")
	}
	query.Del("ca_file")
	query.Del("cluster")
	u.RawQuery = query.Encode()
	switch {
	case t.caFile != "" && u.Scheme != "rediss":
		return nil, errors.New("ca_file is for TLS, so the URL must begin with rediss://")
	case cluster && query.Has("master_name"):
		return nil, errors.New("it has both cluster=true and Sentinel's master_name")
	case cluster:
		err = t.parseCluster(u.String())
	case query.Has("master_name"):
		err = t.parseSentinel(u.String())
	default:
		err = t.parseSingle(u.String())
	}
	if err != nil && query.Has("password") {
		err = errors.New("an option is unknown or wrong; password= needs master_name=, and percent-encoding of all but letters and digits")
	}
	return t, err
}

// Each of these parsers disables retries, which the syncLoop does, and routes every command to the
// master.

func (t *target) parseSingle(text string) error {
	o, err := goredis.ParseURL(text)
	if err != nil {
		return err
	}
	o.DialTimeout, o.DialerRetries, o.MaxRetries, o.PoolSize, o.ContextTimeoutEnabled = dialTimeout, 1, -1, poolSize, true
	o.MaintNotificationsConfig = &maintnotifications.Config{Mode: maintnotifications.ModeDisabled}
	t.tls, t.connect = o.TLSConfig, func() goredis.UniversalClient { return goredis.NewClient(o) }
	return nil
}

func (t *target) parseSentinel(text string) error {
	o, err := goredis.ParseFailoverURL(text)
	if err != nil {
		return err
	}
	o.DialTimeout, o.DialerRetries, o.MaxRetries, o.PoolSize, o.ContextTimeoutEnabled = dialTimeout, 1, -1, poolSize, true
	o.ReplicaOnly, o.RouteByLatency, o.RouteRandomly = false, false, false
	t.tls, t.connect = o.TLSConfig, func() goredis.UniversalClient { return goredis.NewFailoverClient(o) }
	return nil
}

func (t *target) parseCluster(text string) error {
	o, err := goredis.ParseClusterURL(text)
	if err != nil {
		return err
	}
	o.DialTimeout, o.DialerRetries, o.MaxRetries, o.PoolSize, o.ContextTimeoutEnabled = dialTimeout, 1, -1, poolSize, true
	o.ReadOnly, o.RouteByLatency, o.RouteRandomly = false, false, false
	o.MaintNotificationsConfig = &maintnotifications.Config{Mode: maintnotifications.ModeDisabled}
	t.tls, t.connect = o.TLSConfig, func() goredis.UniversalClient { return goredis.NewClusterClient(o) }
	return nil
}

func (t *target) newClient() (goredis.UniversalClient, error) {
	if t.caFile != "" {
		pem, err := pemfile.ReadCertificates(t.caFile)
		if err != nil {
			return nil, fmt.Errorf("ca_file: %w", err)
		}
		t.tls.RootCAs = x509.NewCertPool()
		t.tls.RootCAs.AppendCertsFromPEM(pem)
	}
	return t.connect(), nil
}

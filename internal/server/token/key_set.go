package token

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/punchthrough-net/punchthrough/internal/platform/files"
)

const (
	// refreshInterval bounds how long a key is accepted after its issuer has withdrawn it.
	refreshInterval = 5 * time.Minute
	// retryInterval is the delay after a failed refresh.
	retryInterval = 10 * time.Second
	// minRefreshInterval is the minimum time between two refreshes that tokens cause. A token with a new key
	// may have to wait that long.
	minRefreshInterval = 2 * time.Second
	// refreshWaitTimeout bounds how long a token waits for a refresh.
	refreshWaitTimeout = 5 * time.Second
)

// A KeySet holds the keys of a JWKS file or URL. Only [KeySet.Run] does I/O after [OpenKeySet], so verifying a
// token never waits for the issuer. It is safe for concurrent use.
type KeySet struct {
	loadDocument func(context.Context) (string, error)
	cache        *jwksCache // nil for a file

	state           atomic.Pointer[keySetState]
	refreshRequests chan struct{}

	mu sync.Mutex
	// scheduled is nil unless tokens wait for a refresh that has not started.
	scheduled     *scheduledRefresh
	nextAllowedAt time.Time
}

// A scheduledRefresh is a refresh that timer will request. Tokens wait for the end of ctx.
type scheduledRefresh struct {
	ctx    context.Context
	cancel context.CancelFunc
	timer  *time.Timer
}

// A keySetState is the last valid keys, and the error of the last refresh. It is immutable.
type keySetState struct {
	keys []signatureKey
	err  error
}

// OpenKeySet loads the JWKS at location, a URL or a file's path. A file must be valid now. A URL need not
// respond: its last JWKS is kept in cacheFile, and without one OpenKeySet waits at most 5 s for a download.
func OpenKeySet(ctx context.Context, location, cacheFile string) (*KeySet, error) {
	location = strings.TrimSpace(location)
	if !strings.Contains(location, "://") {
		s := newKeySet(func(context.Context) (string, error) { return files.ReadText(location, maxJWKSSize) })
		err := s.refreshKeys(ctx)
		if errors.Is(err, fs.ErrNotExist) {
			err = fmt.Errorf("%w; a URL must start with https://", err)
		}
		return s, err
	}
	parsed, err := url.Parse(location)
	if err != nil {
		return nil, errors.New("the URL of the JWKS is malformed")
	}
	if err := checkJWKSURL(parsed); err != nil {
		return nil, err
	}
	s := newKeySet(func(ctx context.Context) (string, error) { return fetchJWKS(ctx, location) })
	s.cache = newJWKSCache(cacheFile, location)
	if cachedKeys, err := parseJWKS(s.cache.readDocument()); err == nil {
		s.state.Store(&keySetState{keys: cachedKeys})
		s.RequestRefresh()
	} else {
		_ = s.refreshKeys(ctx) // Status reports a failure, and Run retries
	}
	return s, nil
}

func newKeySet(loadDocument func(context.Context) (string, error)) *KeySet {
	s := &KeySet{loadDocument: loadDocument, refreshRequests: make(chan struct{}, 1)}
	s.state.Store(&keySetState{})
	return s
}

// Run refreshes the keys until ctx ends: every 5 minutes, 10 s after a failure, and on request.
func (s *KeySet) Run(ctx context.Context) {
	for {
		delay := refreshInterval
		if _, err := s.Status(); err != nil {
			delay = retryInterval
		}
		select {
		case <-ctx.Done():
			return
		case <-s.refreshRequests:
		case <-time.After(delay):
		}
		finish := s.takeScheduledRefresh()
		_ = s.refreshKeys(ctx) // Status reports a failure
		finish()
	}
}

// RequestRefresh makes [KeySet.Run] refresh the keys now. It does not wait.
func (s *KeySet) RequestRefresh() {
	select {
	case s.refreshRequests <- struct{}{}:
	default:
	}
}

// Status returns the number of keys in use, and the error of the last refresh.
func (s *KeySet) Status() (keyCount int, err error) {
	state := s.state.Load()
	return len(state.keys), state.err
}

// refreshKeys replaces the keys with those of the current document, or keeps them if that is unavailable or
// invalid.
func (s *KeySet) refreshKeys(ctx context.Context) error {
	var keys []signatureKey
	document, err := s.loadDocument(ctx)
	if err == nil {
		keys, err = parseJWKS(document)
	}
	if err != nil {
		s.state.Store(&keySetState{s.state.Load().keys, err})
		return err
	}
	if s.cache != nil {
		if saveErr := s.cache.writeDocument(document); saveErr != nil {
			err = fmt.Errorf("save the JWKS: %w", saveErr)
		}
	}
	s.state.Store(&keySetState{keys, err})
	return err
}

// findKeys returns at most maxKeys keys that may verify a token with header. s may be nil.
func (s *KeySet) findKeys(header map[string]any) (matches []jwt.VerificationKey) {
	if s == nil {
		return nil
	}
	keyID, _ := header["kid"].(string)
	algorithm, _ := header["alg"].(string)
	for _, key := range s.state.Load().keys {
		if len(matches) < maxKeys && key.matchesHeader(keyID, algorithm) {
			matches = append(matches, key.publicKey)
		}
	}
	return matches
}

// scheduleRefresh requests a refresh for a token that no key verifies, at least minRefreshInterval after the
// start of the previous one for a token. The context ends with that refresh, or after refreshWaitTimeout.
func (s *KeySet) scheduleRefresh() context.Context {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.scheduled == nil {
		ctx, cancel := context.WithTimeout(context.Background(), refreshWaitTimeout)
		s.scheduled = &scheduledRefresh{ctx, cancel, time.AfterFunc(time.Until(s.nextAllowedAt), s.RequestRefresh)}
	}
	return s.scheduled.ctx
}

// takeScheduledRefresh assigns the waiting tokens to a refresh that starts now, and returns the function to
// call after it. Later tokens wait for the next refresh, since their key may be newer than this one's document.
func (s *KeySet) takeScheduledRefresh() (finish func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	scheduled := s.scheduled
	if scheduled == nil {
		return func() {}
	}
	scheduled.timer.Stop()
	s.scheduled, s.nextAllowedAt = nil, time.Now().Add(minRefreshInterval)
	return scheduled.cancel
}

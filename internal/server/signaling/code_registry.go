package signaling

import (
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/internal/store"
)

// A codeRegistry owns the directory of codes, for listeners and lobbies alike,
// and keeps it consistent with the cluster's store.
//
// In its methods, suspended is the state of the calling request, or nil on that
// request's first run. Their errors are a statusError or a storeQueryError.
type codeRegistry struct {
	directory *store.Directory
	// maxCodes limits the codes on this node.
	maxCodes int
	// cluster is nil on a standalone server.
	cluster  *clusterView
	recovery recoveryWindow
}

// newCodeRegistry returns an empty registry. cluster is nil for a standalone server.
func newCodeRegistry(maxCodes int, cluster *Cluster) *codeRegistry {
	r := &codeRegistry{directory: store.NewDirectory(), maxCodes: maxCodes}
	if cluster != nil {
		r.cluster = &clusterView{Cluster: *cluster, selfURL: cluster.formatNodeURL(cluster.Self)}
	}
	return r
}

// nodeURL returns this node's URL in its cluster, or "" on a standalone server.
func (r *codeRegistry) nodeURL() string {
	if r.cluster == nil {
		return ""
	}
	return r.cluster.selfURL
}

func (r *codeRegistry) isFull() bool { return r.directory.LocalCount() >= r.maxCodes }

// isLocal reports whether code has an entry on this node.
func (r *codeRegistry) isLocal(code wire.Code) bool {
	entry, found := r.directory.Find(code)
	return found && entry.Node == 0
}

// isOnLiveNode reports whether entry is on another node that is alive.
func (r *codeRegistry) isOnLiveNode(entry store.Entry) bool {
	return entry.Node != 0 && r.cluster.liveURLs[entry.Node] != ""
}

// redirectTo returns the status that sends a client to node. If node is dead, or has this
// node's URL and would cause a redirect loop, the client is told to wait for the session's restoration.
func (r *codeRegistry) redirectTo(node store.NodeID) wire.Status {
	if url, isLive := r.cluster.liveURLs[node]; isLive && url != r.cluster.selfURL {
		return wire.Status{Code: wire.StatusRedirect, Detail: url}
	}
	return wire.Status{Code: wire.StatusRestoring}
}

// publishEntry sets the entry of a local code, in the directory and in the store.
func (r *codeRegistry) publishEntry(code wire.Code, entry store.Entry) {
	if current, _ := r.directory.Find(code); current.Equal(entry) {
		return
	}
	r.directory.Set(code, entry)
	if r.cluster != nil {
		r.cluster.Store.Put(code, entry)
	}
}

// releaseCode frees a local code, and passes last to the other nodes.
func (r *codeRegistry) releaseCode(code wire.Code, last store.Entry) {
	r.directory.Release(code)
	if r.cluster != nil {
		r.cluster.Store.Release(code, last)
	}
}

// releaseUnusedClaim frees the code that the store granted to suspended, unless the request has published it.
func (r *codeRegistry) releaseUnusedClaim(suspended *suspendedRequest) {
	if suspended.isClaimGranted && !r.isLocal(suspended.claimedCode) {
		entry, _ := r.directory.Find(suspended.claimedCode)
		r.releaseCode(suspended.claimedCode, entry)
	}
}

// syncDirectory returns nil once the directory has every entry that was published before the request.
func (r *codeRegistry) syncDirectory(suspended *suspendedRequest) error {
	switch {
	case r.cluster == nil:
	case suspended == nil || !suspended.hasSynced:
		return storeQueryError(func(request *suspendedRequest, done func(error)) {
			request.hasSynced = true
			r.cluster.Store.Sync(done)
		})
	case suspended.isStoreUnavailable:
		return statusError{Code: wire.StatusRestoring}
	}
	return nil
}

// reserveCode returns nil once no other node can take code. If another node has
// taken it, the directory shows that when the request runs again.
func (r *codeRegistry) reserveCode(suspended *suspendedRequest, code wire.Code, entry store.Entry) error {
	switch {
	case r.cluster == nil || r.isLocal(code):
	case suspended == nil || suspended.claimedCode != code:
		return r.newClaimQuery(code, entry)
	case !suspended.isClaimGranted:
		return statusError{Code: wire.StatusRestoring}
	}
	return nil
}

// newClaimQuery returns the query that claims code for entry, in exchange for any earlier claim of the request.
func (r *codeRegistry) newClaimQuery(code wire.Code, entry store.Entry) storeQueryError {
	entry.Listing = nil // it is not listed until it can be joined
	return func(request *suspendedRequest, done func(error)) {
		r.releaseUnusedClaim(request)
		request.claimedCode, request.isClaimGranted = code, false
		r.cluster.Store.Claim(code, entry, done)
	}
}

// reserveRandomCode returns a free code once the other nodes can find it. It does not wait for a store that is unavailable.
func (r *codeRegistry) reserveRandomCode(suspended *suspendedRequest, entry store.Entry) (wire.Code, error) {
	code := r.directory.NewUnusedCode()
	switch {
	case suspended == nil || !suspended.isClaimGranted && !suspended.isStoreUnavailable:
		return code, r.reserveCode(suspended, code, entry)
	case suspended.isClaimGranted:
		if _, isTaken := r.directory.Find(suspended.claimedCode); !isTaken {
			code = suspended.claimedCode
		}
	}
	return code, nil
}

// acquireMatchLeadership returns nil if this node may create a lobby for a quick match of game.
// One node at a time may, so that players who ask simultaneously get the same lobby.
func (r *codeRegistry) acquireMatchLeadership(suspended *suspendedRequest, game wire.Game) error {
	switch {
	case r.cluster == nil:
	case suspended == nil:
		return storeQueryError(func(request *suspendedRequest, done func(error)) {
			r.cluster.Store.ElectLeader(game, func(leader store.NodeID, err error) {
				request.matchLeader = leader // nothing reads it until done has the lock
				done(err)
			})
		})
	case suspended.matchLeader != r.cluster.Self.ID && r.cluster.liveURLs[suspended.matchLeader] != "":
		return asError(r.redirectTo(suspended.matchLeader))
	}
	return nil
}

// removeRemoteEntry removes the entry of code if it belongs to another node.
func (r *codeRegistry) removeRemoteEntry(now time.Time, code wire.Code) {
	entry, _ := r.directory.Find(code)
	if entry.Node == 0 {
		return
	}
	r.directory.Release(code)
	// If the store has lost a dead node's entry, its session may be restored once that store is back.
	if !r.isOnLiveNode(entry) {
		r.recovery.extendFrom(now)
	}
}

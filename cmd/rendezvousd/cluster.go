package main

import (
	"context"
	"errors"
	"fmt"
	"net"

	"go.uber.org/zap"

	"github.com/punchthrough-net/punchthrough/internal/server/daemon"
	"github.com/punchthrough-net/punchthrough/internal/server/rendezvous"
	"github.com/punchthrough-net/punchthrough/internal/store"
	"github.com/punchthrough-net/punchthrough/internal/store/redis"
)

type clusterFlags struct {
	Redis     string      `placeholder:"URL" blank:"refuse" help:"Join the cluster of nodes that share this Redis and this key, such as redis://:PASSWORD@HOST."`
	RedisFile string      `type:"path" placeholder:"FILE" blank:"refuse" help:"A file that holds that URL."`
	NodeHost  daemon.Host `placeholder:"HOST" blank:"refuse" help:"The name or address that reaches this node alone (default: the URL's host if that is an address, or else this machine's public one)."`
}

// newClusterConfig returns the cluster configuration, or nil if the flags name no Redis.
func (f clusterFlags) newClusterConfig(ctx context.Context, log *zap.Logger) (*rendezvous.Cluster, error) {
	urls, err := daemon.ReadSecrets("--redis", []string{f.Redis}, f.RedisFile)
	if len(urls) == 0 {
		return nil, err
	}
	if len(urls) > 1 {
		return nil, fmt.Errorf("--redis-file: %q holds %d URLs; expected one", f.RedisFile, len(urls))
	}
	return &rendezvous.Cluster{NodeHost: string(f.NodeHost), Join: func(self store.Node, root [32]byte) (store.Store, error) {
		opened, err := redis.Open(ctx, redis.Config{URL: urls[0], Node: self, Root: root, Log: log})
		if errors.As(err, new(*net.OpError)) {
			err = fmt.Errorf("%w; check that Redis runs at the address in --redis, and accepts connections from this machine", err)
		}
		return opened, err
	}}, nil
}

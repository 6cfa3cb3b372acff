package redistest

import (
	"context"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
)

// A Replicated is a Redis whose master has a replica to fail over to.
type Replicated struct {
	// URL is for a client that follows the failover.
	URL             string
	Master, Replica *Server

	promoted func() bool
}

// FailOver kills the master, and waits until the replica's promotion is announced.
func (r *Replicated) FailOver() {
	r.Master.t.Helper()
	r.Master.Kill()
	waitUntil(r.Master.t, "the failover", r.promoted)
}

const replication = "repl-diskless-sync-delay 0\n"

// StartSentinel runs a master and a replica with [Password], and a Sentinel that watches them.
func StartSentinel(t testing.TB) *Replicated {
	t.Helper()
	master, replica, sentinel := newServer(t), newServer(t), newServer(t)
	const config = replication + "port %d\nrequirepass " + Password + "\nmasterauth " + Password + "\n"
	master.startWithConfig(&redis.Options{Password: Password}, fmt.Sprintf(config, master.Address.Port()))
	replica.startWithConfig(&redis.Options{Password: Password}, fmt.Sprintf(config+"replicaof 127.0.0.1 %d", replica.Address.Port(), master.Address.Port()))
	replica.waitForReply("master_link_status:up", "INFO", "replication")
	sentinel.startWithConfig(&redis.Options{}, fmt.Sprintf(
		"port %d\nsentinel monitor main 127.0.0.1 %d 1\nsentinel auth-pass main %s\n"+
			"sentinel down-after-milliseconds main 1000\nsentinel failover-timeout main 5000",
		sentinel.Address.Port(), master.Address.Port(), Password), "--sentinel")
	sentinel.waitForReply("master-link-status:ok", "SENTINEL", "REPLICAS", "main")
	return &Replicated{
		URL: sentinel.URL + "?master_name=main&password=" + url.QueryEscape(Password), Master: master, Replica: replica,
		promoted: func() bool {
			return sentinel.replyContains(replica.portText(), "SENTINEL", "GET-MASTER-ADDR-BY-NAME", "main")
		},
	}
}

// StartCluster runs three masters, of which the one that holds key has a
// replica. The URL names only that master.
func StartCluster(t testing.TB, key string) *Replicated {
	t.Helper()
	const masters, slots = 3, 16384
	var servers [masters + 1]*Server
	for i := range servers {
		s := newServer(t)
		servers[i] = s
		s.startWithConfig(&redis.Options{}, fmt.Sprintf(replication+"port %d\ncluster-port %d\ncluster-enabled yes\ncluster-node-timeout 1500\n"+
			"cluster-replica-validity-factor 0\nrepl-ping-replica-period 1", s.Address.Port(), s.Address.Port()+1))
		s.runCommand("CLUSTER", "SET-CONFIG-EPOCH", i+1)
		if i < masters {
			s.runCommand("CLUSTER", "ADDSLOTSRANGE", i*slots/masters, (i+1)*slots/masters-1)
		}
		for _, other := range servers[:i] {
			s.runCommand("CLUSTER", "MEET", "127.0.0.1", other.portText(), other.Address.Port()+1)
		}
	}
	slot := servers[0].runCommand("CLUSTER", "KEYSLOT", key).(int64)
	master, replica := servers[((slot+1)*masters-1)/slots], servers[masters]
	id := master.runCommand("CLUSTER", "MYID").(string)
	replica.waitForReply("OK", "CLUSTER", "REPLICATE", id)
	replica.waitForReply("master_link_status:up", "INFO", "replication")
	for _, s := range servers {
		s.waitForReply("cluster_state:ok", "CLUSTER", "INFO")
		s.waitForReply(replica.portText(), "CLUSTER", "SLOTS")
	}
	return &Replicated{
		URL: master.URL + "?cluster=true", Master: master, Replica: replica,
		promoted: func() bool {
			return replica.replyContains("role:master", "INFO", "replication") && replica.replyContains("cluster_state:ok", "CLUSTER", "INFO")
		},
	}
}

func (s *Server) portText() string { return strconv.Itoa(int(s.Address.Port())) }

func (s *Server) runCommand(command ...any) any {
	s.t.Helper()
	reply, err := s.Client.Do(context.Background(), command...).Result()
	requireNoError(s.t, err)
	return reply
}

// replyContains reports whether the reply to command contains part.
func (s *Server) replyContains(part string, command ...any) bool {
	reply, err := s.Client.Do(context.Background(), command...).Result()
	return err == nil && strings.Contains(fmt.Sprint(reply), part)
}

func (s *Server) waitForReply(part string, command ...any) {
	s.t.Helper()
	waitUntil(s.t, fmt.Sprintf("%q from %v", part, command), func() bool { return s.replyContains(part, command...) })
}

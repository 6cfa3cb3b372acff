// Relayd is a STUN and TURN server. docs/relay.md is its manual.
package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strconv"
	"time"

	"github.com/alecthomas/kong"
	"go.uber.org/zap"

	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
	"github.com/punchthrough-net/punchthrough/internal/server/daemon"
	"github.com/punchthrough-net/punchthrough/internal/server/quota"
	"github.com/punchthrough-net/punchthrough/internal/server/relay"
)

type command struct {
	Secret     []string       `sep:"none" placeholder:"S" blank:"refuse" help:"The secret that TURN REST credentials are made with. Required, here or in a file. Give two while changing it."`
	SecretFile string         `type:"path" placeholder:"FILE" blank:"refuse" help:"A file that holds the secret, or two on a line each. SIGHUP reads it again."`
	Listen     daemon.Address `default:":3478" placeholder:"HOST:PORT" blank:"refuse" help:"Where to serve UDP and TCP (default: ${default})."`
	daemon.TLSFlags
	PublicIP       daemon.IP     `placeholder:"IP" blank:"refuse" help:"The address at which external peers reach this machine, if it is on no interface."`
	Ports          daemon.Ports  `placeholder:"FIRST-LAST" blank:"refuse" help:"The UDP ports at which external peers reach allocations (default: any). Players need none."`
	AllowPeer      daemon.Ranges `placeholder:"CIDR" help:"A range of peers to reach although it is private or otherwise denied. Repeatable."`
	MaxPerIP       int           `default:"${maxPerIP}" placeholder:"N" help:"The maximum number of allocations for one address (default: ${default}). 0 disables every per-address limit."`
	MaxPerUser     int           `placeholder:"N" help:"The maximum number of allocations for one user (default: as --max-per-ip)."`
	MaxAllocations int           `default:"${maxAllocations}" placeholder:"N" help:"The maximum number of allocations in total (default: ${default})."`
	daemon.TrafficFlags
	StateDir string        `type:"path" placeholder:"DIR" blank:"refuse" help:"Where the month's traffic count and a certificate for --domain are kept (default: ~/.punchthrough/relayd)."`
	Drain    time.Duration `default:"25s" placeholder:"TIME" help:"The longest to wait after SIGTERM for clients to leave (default: ${default})."`
	daemon.Flags
}

// gcPercent keeps the heap close to its live size. Relaying allocates nothing, so early collection
// costs little.
const gcPercent = 15

func main() {
	daemon.Program{
		Name:    "relayd",
		Summary: "A STUN and TURN server, for players who cannot connect directly and for WebRTC.",
		Admin:   "127.0.0.1:9479",
		Vars: kong.Vars{
			"maxPerIP":       strconv.Itoa(relay.DefaultMaxPerIP),
			"maxAllocations": strconv.Itoa(relay.DefaultMaxAllocations),
		},
		Examples: `
relayd --secret-file secret                             # for rendezvousd --relay
relayd --secret-file secret --domain relay.example.com  # and TLS on port 443
relayd --secret-file secret --public-ip 203.0.113.7     # for WebRTC, behind a cloud's NAT
relayd --secret-file secret --budget 1TB --max-rate 2MB`,
	}.Main(&command{})
}

func (c *command) Run(ctx context.Context, process *daemon.Process) (err error) {
	config := relay.Config{
		Network:        socket.System,
		PublicIP:       c.PublicIP.Addr,
		AllowPeers:     c.AllowPeer.Prefixes,
		Ports:          relay.PortRange(c.Ports),
		MaxPerIP:       c.MaxPerIP,
		MaxPerUser:     c.MaxPerUser,
		MaxAllocations: c.MaxAllocations,
		MaxRate:        int64(c.MaxRate),
		Log:            process.Log,
		Metrics:        process.Metrics,
	}
	if c.Domain != "" {
		config.PublicHosts = []string{string(c.Domain)}
	}
	config.Secret, config.OtherSecret, err = c.loadSecrets()
	if err != nil {
		return err
	}
	config.UnderMemoryPressure, err = daemon.ManageMemory(ctx, gcPercent)
	if err != nil {
		return err
	}
	process.AddCheck(daemon.CheckMemory(config.UnderMemoryPressure))
	conn, listener, err := daemon.Listen(socket.System, c.Listen.AddrPort)
	if err != nil {
		return err
	}
	stateDir := daemon.StateDir(c.StateDir, "relayd")
	config.Quota, err = c.OpenQuota(process, quota.Config{Dir: stateDir, Shares: c.MaxPerIP > 0})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, config.Quota.Close()) }()
	server, err := relay.New(config)
	if err != nil {
		return err
	}
	defer server.Close()

	loops := []func() error{
		func() error { return server.ServeUDP(conn, nil) },
		func() error { return server.ServeStreams(listener, nil) },
	}
	tlsListener, err := c.listenTLS(process, stateDir)
	if err != nil {
		return err
	}
	if tlsListener != nil {
		loops = append(loops, func() error { return server.ServeStreams(tlsListener, nil) })
	}
	process.OnReload("secrets", func() error {
		secret, other, err := c.loadSecrets()
		if err == nil {
			server.SetSecrets(secret, other)
		}
		return err
	})
	process.LoadAdminToken(stateDir)
	process.OnDrain(c.Drain, server.Drain)
	process.Log.Info("serving STUN and TURN", zap.Stringer("listen", conn.LocalAddr()))
	return process.Serve(ctx, server.Close, loops...)
}

// loadSecrets returns the TURN REST secret, and the second one during a rotation.
func (c *command) loadSecrets() (secret, other string, err error) {
	secrets, err := daemon.ReadSecrets("--secret", c.Secret, c.SecretFile)
	switch {
	case err != nil:
		return "", "", err
	case len(secrets) == 0:
		return "", "", errors.New("no secret; give --secret or --secret-file, with what rendezvousd has as --relay-secret")
	case len(secrets) == 1:
		return secrets[0], "", nil
	case len(secrets) == 2:
		return secrets[0], secrets[1], nil
	default:
		return "", "", fmt.Errorf("%d secrets; give one, or two while changing it", len(secrets))
	}
}

// listenTLS opens the TLS listener, or returns nil if TLS is off. See [daemon.TLSFlags.OpenTLS] for
// process and stateDir.
func (c *command) listenTLS(process *daemon.Process, stateDir string) (net.Listener, error) {
	config, err := c.OpenTLS(process, stateDir)
	switch {
	case err != nil || !c.TLSAddress().IsValid():
		return nil, err
	case config == nil:
		return nil, errors.New("--tls-listen needs a certificate; give --domain, or --tls-cert and --tls-key")
	}
	listener, err := daemon.ListenTCP(socket.System, c.TLSAddress(), "--tls-listen")
	if err != nil {
		return nil, err
	}
	process.Log.Info("serving TLS", zap.Stringer("tls_listen", listener.Addr()))
	return tls.NewListener(listener, config), nil
}

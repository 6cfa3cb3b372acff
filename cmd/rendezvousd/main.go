// Rendezvousd is the rendezvous server, with a STUN server and a TURN relay built in.
// docs/operating.md is its manual.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strconv"

	"github.com/alecthomas/kong"
	"go.uber.org/zap"

	"github.com/punchthrough-net/punchthrough/internal/platform/files"
	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/internal/server/admin"
	"github.com/punchthrough-net/punchthrough/internal/server/appgamekit"
	"github.com/punchthrough-net/punchthrough/internal/server/daemon"
	"github.com/punchthrough-net/punchthrough/internal/server/overload"
	"github.com/punchthrough-net/punchthrough/internal/server/quota"
	"github.com/punchthrough-net/punchthrough/internal/server/rendezvous"
	"github.com/punchthrough-net/punchthrough/internal/server/status"
	"github.com/punchthrough-net/punchthrough/internal/server/token"
)

type command struct {
	Listen daemon.Address `default:":3478" placeholder:"HOST:PORT" blank:"refuse" help:"Where to serve UDP and TCP (default: ${default})."`
	daemon.TLSFlags
	HTTPListen      daemon.Address  `placeholder:"HOST:PORT" help:"Where to serve the list of public sessions as JSON, such as :8080, for a launcher or web site, and browsers' WebSockets behind a reverse proxy."`
	TrustedProxy    daemon.Ranges   `placeholder:"CIDR" help:"A reverse proxy whose X-Forwarded-For header gives the address of a WebSocket's player. Repeatable."`
	PublicHost      daemon.Host     `placeholder:"HOST" blank:"refuse" help:"The name or address that players reach this machine at, for the URL (default: --domain, or this machine's address)."`
	StateDir        string          `type:"path" placeholder:"DIR" blank:"refuse" help:"Where the server's key, its rules, the month's traffic count and a certificate for --domain are kept (default: ~/.punchthrough/rendezvousd)."`
	KeyFile         string          `type:"path" placeholder:"FILE" blank:"refuse" help:"A key from keygen or issue, in place of the one made in the state directory. SIGHUP reads it again."`
	Relay           daemon.HostPort `placeholder:"HOST:PORT" blank:"refuse" help:"A TURN server to use in place of the one built in."`
	RelaySecret     string          `placeholder:"S" blank:"refuse" help:"That server's TURN REST secret."`
	RelaySecretFile string          `type:"path" placeholder:"FILE" blank:"refuse" help:"A file that holds that secret."`
	Relays          string          `type:"path" placeholder:"FILE" blank:"refuse" help:"A file that lists several TURN servers, each as HOST:PORT SECRET on a line. The line built-in keeps this server's own. SIGHUP reads it again."`
	MaxPerIP        uint            `default:"${maxPerIP}" placeholder:"N" help:"The maximum number of players at one address (default: ${default}). 0 disables every per-address limit."`
	AppGameKit      daemon.Address  `name:"appgamekit" placeholder:"HOST:PORT" help:"Where to serve the exchange protocol of AppGameKit's punch-through sample, which expects :18889."`
	clusterFlags
	tokenFlags
	daemon.TrafficFlags
	daemon.Flags
}

// gcPercent is half the runtime's default. Long-lived client state is allocated among the garbage
// of joins, and the resulting fragmentation cannot be returned to the system.
const gcPercent = 50

func main() {
	daemon.Program{
		Name:    "rendezvousd",
		Summary: "Introduces players behind NATs to each other, and relays for those who cannot connect directly. Prints the server URL when ready.",
		Admin:   "127.0.0.1:9478",
		Vars:    kong.Vars{"maxPerIP": strconv.Itoa(rendezvous.DefaultMaxPerIP)},
		Tools:   append([]daemon.Tool{keygenTool, issueTool}, adminTools...),
		Examples: `
rendezvousd                                 # try it on this machine or its LAN
rendezvousd --public-host play.example.com  # serve the Internet
rendezvousd --domain play.example.com       # and TLS and HTTPS on port 443
rendezvousd keygen server.key && rendezvousd --key-file server.key
rendezvousd --relay relay.example.com --relay-secret-file secret
rendezvousd --key-file server.key --public-host play.example.com --redis redis://10.0.0.2`,
	}.Main(&command{})
}

func (c *command) Run(ctx context.Context, process *daemon.Process) (err error) {
	relays, err := c.loadRelays()
	if err != nil {
		return err
	}
	stateDir := daemon.StateDir(c.StateDir, "rendezvousd")
	keySet, err := c.openKeySet(ctx, process, stateDir)
	if err != nil {
		return err
	}
	tokens, err := c.loadTokenVerifier(keySet)
	if err != nil {
		return err
	}
	cluster, err := c.newClusterConfig(ctx, process.Log)
	if err != nil {
		return err
	}
	underPressure, err := daemon.ManageMemory(ctx, gcPercent)
	if err != nil {
		return err
	}
	keyPath, created, err := c.resolveKeyPath(stateDir)
	if err != nil {
		return err
	}
	keys, err := readKeys(keyPath)
	if err != nil && c.KeyFile != "" {
		return fmt.Errorf("--key-file: %w", err)
	} else if err != nil {
		return err
	}
	if err := c.checkKeyFileOmitted(stateDir, keys); err != nil {
		return err
	}
	if created {
		process.Log.Info("made a new server key; back it up, since the URL depends on it", zap.String("file", keyPath))
	}
	tracker, err := c.OpenQuota(process, quota.Config{Dir: stateDir, Shares: c.MaxPerIP > 0, Lists: true})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, tracker.Close()) }()
	tlsConfig, err := c.OpenTLS(process, stateDir)
	if err != nil {
		return err
	}
	server, err := rendezvous.Listen(rendezvous.Config{
		Network:             socket.System,
		Keys:                keys,
		Restarted:           !created,
		Listen:              c.Listen.AddrPort,
		ListenTLS:           c.TLSAddress(),
		TLS:                 tlsConfig,
		ListenHTTP:          c.HTTPListen.AddrPort,
		TrustedProxies:      c.TrustedProxy.Prefixes,
		PublicHost:          string(cmp.Or(c.PublicHost, c.Domain)),
		Relays:              relays,
		Quota:               tracker,
		MaxRate:             int64(c.MaxRate),
		MaxPerIP:            int(c.MaxPerIP),
		Cluster:             cluster,
		Tokens:              tokens,
		RulesFile:           filepath.Join(stateDir, "rules.json"),
		UnderMemoryPressure: underPressure,
		System:              overload.FindSystem(),
		Log:                 process.Log,
		Metrics:             process.Metrics,
	})
	if err != nil {
		return err
	}
	defer server.Close()
	c.recordPublicKey(stateDir, keys, process.Log)
	process.LoadAdminToken(stateDir)
	c.logConfiguration(process.Log, server, keyPath)
	status.Mount(process, server, tracker)
	admin.Mount(process, server)
	process.AddCheck(server.Warnings)
	process.AddCheck(daemon.CheckMemory(underPressure))
	c.registerReloads(process, server, keyPath, keySet)
	stop, loops := server.Close, []func() error{func() error {
		go fmt.Println(server.URL()) // a blocked standard output must not delay serving
		return server.Serve()
	}}
	if c.AppGameKit.IsValid() {
		conn, err := daemon.ListenUDP(socket.System, c.AppGameKit.AddrPort, "--appgamekit")
		if err != nil {
			return err
		}
		process.Log.Info("serving AppGameKit's exchange", zap.Stringer("appgamekit", conn.LocalAddr()))
		stop = func() error { return errors.Join(conn.Close(), server.Close()) }
		loops = append(loops, func() error {
			return appgamekit.Serve(conn, appgamekit.Config{NoAddressLimits: c.MaxPerIP == 0, Quota: tracker, Metrics: process.Metrics})
		})
	}
	return process.Serve(ctx, stop, loops...)
}

// logConfiguration logs one line with the token requirement, cluster mode, key and rule count of
// server. keyPath is the file that the key came from.
func (c *command) logConfiguration(log *zap.Logger, server *rendezvous.Server, keyPath string) {
	tokens, cluster := "not required: open to all", "none: single node"
	if sources := c.describeSources(); sources != "" {
		tokens = "required: " + sources
	}
	if c.Redis != "" || c.RedisFile != "" {
		cluster = "joined through Redis"
	}
	rules := server.Rules()
	log.Info("configuration", zap.String("tokens", tokens), zap.String("cluster", cluster),
		zap.String("key", wire.FormatKey(server.Keys().Root())), zap.String("key_file", keyPath),
		zap.Int("rules", rules.Len()))
}

// registerReloads makes SIGHUP reload into server the key at keyPath, the relays and the JWT keys.
func (c *command) registerReloads(process *daemon.Process, server *rendezvous.Server, keyPath string, keySet *token.KeySet) {
	process.OnReload("key", func() error { return reloadKeys(server, keyPath, process.Log) })
	if c.Relay != "" || c.Relays != "" {
		process.OnReload("relays", func() error {
			relays, err := c.loadRelays()
			if err == nil {
				server.SetRelays(relays)
			}
			return err
		})
	}
	if c.tokenFlags != (tokenFlags{}) {
		process.OnReload("keys for JWTs", func() error {
			tokens, err := c.loadTokenVerifier(keySet)
			if err == nil {
				server.Signaling().SetTokens(tokens)
			}
			return err
		})
	}
}

// maxRelaysFile is the size limit in bytes of the --relays file, with room for comments.
const maxRelaysFile = 1 << 20

// loadRelays returns the relays that the flags name, or nil to use only the built-in relay.
func (c *command) loadRelays() ([]rendezvous.Relay, error) {
	secret, err := daemon.ReadSecret("--relay-secret", c.RelaySecret, c.RelaySecretFile)
	switch {
	case err != nil:
		return nil, err
	case (c.Relay == "") != (secret == ""):
		return nil, errors.New("--relay and --relay-secret go together; give both, or neither to use the relay built in")
	case c.Relay != "" && c.Relays != "":
		return nil, errors.New("give --relay or --relays, not both")
	case c.Relay != "":
		return []rendezvous.Relay{{Address: string(c.Relay), Secret: secret}}, nil
	case c.Relays == "":
		return nil, nil
	}
	text, err := files.ReadText(c.Relays, maxRelaysFile)
	if err != nil {
		return nil, fmt.Errorf("--relays: %w", err)
	}
	relays, err := rendezvous.ParseRelays(text)
	if err != nil {
		return nil, fmt.Errorf("--relays %s: %w", c.Relays, err)
	}
	return relays, nil
}

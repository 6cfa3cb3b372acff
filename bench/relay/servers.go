//go:build linux

package main

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/pion/turn/v5"

	"github.com/punchthrough-net/punchthrough/bench/internal/measure"
	"github.com/punchthrough-net/punchthrough/internal/testing/testenv"
)

const secret = "bench"

var serverIP, peerIP = netip.MustParseAddr("127.0.0.1"), netip.MustParseAddr("127.0.0.2")

type server struct {
	name    string
	address netip.AddrPort
	release func() // of address
	process *exec.Cmd
}

// startServers runs relayd, coturn and pion. relayd keeps all its default limits.
func startServers(relayd string) (servers []*server, stop func()) {
	coturn, dir := measure.Must(exec.LookPath("turnserver")), measure.TempDir()
	start := func(name, program, args string) {
		address, release, err := testenv.Reserve()
		measure.Check(err)
		s := &server{name: name, address: address, release: release, process: exec.Command(program)}
		fill := strings.NewReplacer("$IP", serverIP.String(), "$PORT", fmt.Sprint(s.address.Port()), "$PEER", peerIP.String(), "$SECRET", secret, "$DIR", dir)
		for arg := range strings.FieldsSeq(args) {
			s.process.Args = append(s.process.Args, fill.Replace(arg))
		}
		s.process.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
		measure.Check(s.process.Start())
		servers = append(servers, s)
	}
	start("relayd", relayd, "--listen $IP:$PORT --public-ip $IP --allow-peer $PEER --secret $SECRET --state-dir $DIR --admin=")
	start("coturn", coturn, `-n --listening-ip $IP --relay-ip $IP --listening-port $PORT --allow-loopback-peers --relay-threads 1
		--realm bench --use-auth-secret --static-auth-secret $SECRET --no-cli --no-tls --no-dtls --no-tcp --no-rfc5780
		--no-stun-backward-compatibility --response-origin-only-with-rfc5780 --no-software-attribute --log-file stdout --pidfile $DIR/pid --db $DIR/db`)
	start("pion", measure.Must(filepath.Abs(os.Args[0])), "-serve-pion $IP:$PORT")
	return servers, func() {
		for _, s := range servers {
			_, _ = s.process.Process.Kill(), s.process.Wait() // which reports the kill
			s.release()
		}
	}
}

func servePion(address string) {
	measure.Must(turn.NewServer(turn.ServerConfig{
		Realm:       "bench",
		AuthHandler: turn.LongTermTURNRESTAuthHandler(secret, nil),
		PacketConnConfigs: []turn.PacketConnConfig{{
			PacketConn:            measure.Must(net.ListenPacket("udp4", address)),
			RelayAddressGenerator: &turn.RelayAddressGeneratorStatic{RelayAddress: serverIP.AsSlice(), Address: serverIP.String()},
		}},
	}))
	select {}
}

// residentKiB returns the server's memory in KiB.
func (s *server) residentKiB() float64 { return measure.KiB(s.process.Process.Pid, "VmRSS") }

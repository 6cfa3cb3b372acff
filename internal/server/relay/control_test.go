package relay

import (
	"bytes"
	"encoding/binary"
	"net/netip"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/pion/stun/v4"
	"github.com/pion/turn/v5"

	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
	"github.com/punchthrough-net/punchthrough/pkg/natsim"
)

func TestPlayerCredentialsArePlainTURNREST(t *testing.T) {
	username, password := PlayerCredentials(secret, "a game", "bob", time.Now().Add(time.Hour))
	_, key, ok := turn.LongTermTURNRESTAuthHandler(secret, nil)(&turn.RequestAttributes{Username: username, Realm: "any"})
	assertEqual(t, "pion accepts them", ok && bytes.Equal(key, turn.GenerateAuthKey(username, "any", password)), true)
}

func TestAllocateRefusals(t *testing.T) {
	token := rawAttribute(stun.AttrReservationToken, make([]byte, tokenSize)...)
	for name, c := range map[string]struct {
		attributes []stun.Setter
		expected   stun.ErrorCode
	}{
		"no transport":      {nil, 400},
		"short transport":   {[]stun.Setter{rawAttribute(stun.AttrRequestedTransport, protocolUDP)}, 400},
		"TCP":               {[]stun.Setter{rawAttribute(stun.AttrRequestedTransport, 6, 0, 0, 0)}, 442},
		"unknown family":    {[]stun.Setter{overUDP, rawAttribute(stun.AttrRequestedAddressFamily, 9, 0, 0, 0)}, 440},
		"empty EVEN-PORT":   {[]stun.Setter{overUDP, rawAttribute(stun.AttrEvenPort)}, 400},
		"unknown token":     {[]stun.Setter{overUDP, token}, 508},
		"token and family":  {[]stun.Setter{overUDP, token, overIPv6}, 400},
		"DONT-FRAGMENT":     {[]stun.Setter{overUDP, rawAttribute(stun.AttrDontFragment)}, 420},
		"unknown attribute": {[]stun.Setter{overUDP, rawAttribute(0x7777), rawAttribute(stun.AttrEvenPort, reserveNext)}, 420},
	} {
		t.Run(name, func(t *testing.T) {
			runSimulation(t, Config{}, func(w *testEnv) {
				w.dialUDP().expectCode(c.expected, stun.MethodAllocate, c.attributes...)
				w.expectIdleAndEmpty()
				assertEqual(w, "sockets", w.machine.OpenSockets(), 2)
			})
		})
	}
}

func TestBadCredentialsAreRefused(t *testing.T) {
	for name, corrupt := range map[string]func(*testClient){
		"wrong password": func(p *testClient) { p.password += "x" },
		"expired":        func(*testClient) { time.Sleep(time.Minute + time.Second) },
		"no expiry":      func(p *testClient) { p.username, p.password = "bob", deriveRESTPassword(secret, "bob") },
		"mark removed":   func(p *testClient) { p.username = strings.Replace(p.username, playerPrefix, "", 1) },
	} {
		t.Run(name, func(t *testing.T) {
			runSimulation(t, Config{}, func(w *testEnv) {
				client := w.dialUDP().asPlayer("bob")
				corrupt(client)
				client.expectCode(stun.CodeUnauthorized, stun.MethodAllocate, overUDP)
				w.expectIdleAndEmpty()
			})
		})
	}
}

func TestPlayersOnly(t *testing.T) {
	runSimulation(t, Config{PlayersOnly: true}, func(w *testEnv) {
		w.dialUDP().expectCode(stun.CodeForbidden, stun.MethodAllocate, overUDP)
	})
}

func TestNonceIsValidOnlyFromItsAddress(t *testing.T) {
	runSimulation(t, Config{}, func(w *testEnv) {
		attacker := w.dialUDP()
		attacker.nonce = w.dialUDP().mustAllocate().nonce
		_, code := attacker.roundTrip(attacker.buildRequest(stun.MethodAllocate, overUDP))
		assertEqual(w, "code", code, stun.CodeStaleNonce)
	})
}

func TestRetransmittedAllocateGetsSameResponse(t *testing.T) {
	runSimulation(t, Config{MaxPerIP: 1}, func(w *testEnv) {
		client := w.dialUDP()
		client.roundTrip(client.buildRequest(stun.MethodAllocate, overUDP))
		request := client.buildRequest(stun.MethodAllocate, overUDP, rawAttribute(stun.AttrEvenPort, reserveNext))
		first, code := client.roundTrip(request)
		assertEqual(w, "code", code, codeSuccess)
		assertEqual(w, "mapped port", decodeAddress(first, stun.AttrXORMappedAddress).Port(), client.conn.LocalAddr().Port())
		again, _ := client.roundTrip(request)
		assertEqual(w, "second answer", string(again.Raw), string(first.Raw))
		w.expectMetric("allocations", w.server.metrics.allocations, 1)
		client.expectCode(stun.CodeAllocMismatch, stun.MethodAllocate, overUDP)
	})
}

func TestLostAllocationGets437WithoutChallenge(t *testing.T) {
	for name, loseAllocation := range map[string]func(*testEnv, *natsim.Site){
		"relay restarted": func(w *testEnv, _ *natsim.Site) { w.restartRelay() },
		"NAT rebound":     func(_ *testEnv, home *natsim.Site) { home.ForgetMappings() },
		"expired":         func(*testEnv, *natsim.Site) { time.Sleep(allocationLifetime + time.Second) },
	} {
		t.Run(name, func(t *testing.T) {
			runSimulation(t, Config{}, func(w *testEnv) {
				home := w.internet.Site(natsim.NAT{Kind: natsim.Random, Timeout: time.Hour})
				client := w.dialUDPFrom(home.Host(), w.relayAddress()).asPlayer("a").mustAllocate()
				old := client.relayed
				loseAllocation(w, home)
				for _, method := range []stun.Method{stun.MethodRefresh, stun.MethodCreatePermission, stun.MethodChannelBind} {
					_, code := client.roundTrip(client.buildRequest(method, channelAttribute(firstChannel), peerAddress(old)))
					assertEqual(w, method.String(), code, stun.CodeAllocMismatch)
				}
				assertEqual(w, "address reused", client.asPlayer("a").mustAllocate().relayed == old, name != "NAT rebound")
			})
		})
	}
}

func TestAllocationRejectsOtherUsers(t *testing.T) {
	runSimulation(t, Config{}, func(w *testEnv) {
		client := w.dialUDP().asOperator("app:alice").mustAllocate()
		client.asOperator("app:mallory")
		client.expectCode(stun.CodeWrongCredentials, stun.MethodRefresh, lifetimeAttribute(0))
		client.expectCode(stun.CodeWrongCredentials, stun.MethodCreatePermission, peerAddress(client.relayed))
		time.Sleep(2 * time.Minute)
		client.asOperator("app:alice").releaseAllocation() // renewed credentials
	})
}

func TestLifetimeIsCapped(t *testing.T) {
	runSimulation(t, Config{}, func(w *testEnv) {
		granted := func(m *stun.Message) uint32 { return binary.BigEndian.Uint32(must(m.Get(stun.AttrLifetime))) }
		client := w.dialUDP()
		assertEqual(w, "for 0 s", granted(client.expectCode(codeSuccess, stun.MethodAllocate, overUDP, lifetimeAttribute(0))), 600)
		for asked, expected := range map[uint32]uint32{30: 30, 600: 600, 3599: 600, 1<<32 - 1: 600} {
			assertEqual(w, "lifetime", granted(client.expectCode(codeSuccess, stun.MethodRefresh, lifetimeAttribute(asked))), expected)
		}
	})
}

func TestChannelBindRefusals(t *testing.T) {
	runSimulation(t, Config{}, func(w *testEnv) {
		client := w.dialUDP().mustAllocate()
		one, other := peerAddress(netip.MustParseAddrPort("1.2.3.4:5")), peerAddress(netip.MustParseAddrPort("1.2.3.4:6"))
		client.expectCode(codeSuccess, stun.MethodChannelBind, channelAttribute(0x4000), one)
		client.expectCode(400, stun.MethodChannelBind, channelAttribute(0x4000), other)
		client.expectCode(400, stun.MethodChannelBind, channelAttribute(0x4001), one)
		client.expectCode(400, stun.MethodChannelBind, channelAttribute(0x3FFF), other)
		client.expectCode(400, stun.MethodChannelBind, channelAttribute(0x8000), other)
		client.expectCode(400, stun.MethodChannelBind, other)
		client.expectCode(400, stun.MethodChannelBind, channelAttribute(0x4001))
		client.expectCode(443, stun.MethodChannelBind, channelAttribute(0x4001), peerAddress(netip.MustParseAddrPort("[2600::1]:5")))
		client.expectCode(400, stun.MethodConnect, one)
	})
}

func TestEvenPortAndReservation(t *testing.T) {
	runSimulation(t, Config{}, func(w *testEnv) {
		for range 8 {
			assertEqual(w, "parity", w.dialUDP().mustAllocate(rawAttribute(stun.AttrEvenPort, 0)).relayed.Port()%2, 0)
		}
		response := w.dialUDP().expectCode(codeSuccess, stun.MethodAllocate, overUDP, overIPv6, rawAttribute(stun.AttrEvenPort, reserveNext))
		even := decodeAddress(response, stun.AttrXORRelayedAddress)
		token := rawAttribute(stun.AttrReservationToken, must(response.Get(stun.AttrReservationToken))...)
		assertEqual(w, "reserved address", w.dialUDP().mustAllocate(token).relayed, netip.AddrPortFrom(w.machine.Addr6(), even.Port()|1))
		w.dialUDP().expectCode(stun.CodeInsufficientCapacity, stun.MethodAllocate, overUDP, token)
	})
}

func TestQuotas(t *testing.T) {
	runSimulation(t, Config{MaxPerIP: 2, MaxAllocations: 5}, func(w *testEnv) {
		host := w.newPublicHost()
		first := w.dialUDPFrom(host, w.relayAddress()).asPlayer("a").mustAllocate()
		w.dialTCPFrom(host, w.relayAddress()).asPlayer("b").mustAllocate()
		third := w.dialUDPFrom(host, w.relayAddress()).asPlayer("c")
		third.expectCode(stun.CodeAllocQuotaReached, stun.MethodAllocate, overUDP)
		first.releaseAllocation()
		third.mustAllocate()

		w.dialUDP().asOperator("hoarder").mustAllocate()
		w.dialUDP().asOperator("hoarder").mustAllocate()
		w.dialUDP().asOperator("hoarder").expectCode(stun.CodeAllocQuotaReached, stun.MethodAllocate, overUDP)

		w.dialUDP().mustAllocate()
		w.dialUDP().expectCode(stun.CodeInsufficientCapacity, stun.MethodAllocate, overUDP)
	})
}

func TestRoutesAreBoundedWithGuaranteedMinimum(t *testing.T) {
	runSimulation(t, Config{MaxAllocations: (maxRoutes + 100) / guaranteedRoutes}, func(w *testEnv) {
		// Among thousands of random addresses, two would now and then share a permission.
		ip := playerRange.Addr()
		nextPeer := func() peerAddress {
			ip = ip.Next()
			return peerAddress(netip.AddrPortFrom(ip, 40000))
		}
		peersGranted := func() (n int) {
			client := w.dialUDP().asPlayer("a").mustAllocate()
			for ; ; n++ {
				if _, code := client.sendRequest(stun.MethodChannelBind, channelAttribute(firstChannel+uint16(n)), nextPeer()); code != codeSuccess {
					assertEqual(w, "code", code, stun.CodeInsufficientCapacity)
					client.expectCode(stun.CodeInsufficientCapacity, stun.MethodCreatePermission, nextPeer())
					return n
				}
			}
		}
		assertEqual(w, "up to an allocation's limit", peersGranted(), maxRoutes/2)
		assertEqual(w, "up to the table's", peersGranted(), 96/2)
		assertEqual(w, "assured", peersGranted(), guaranteedRoutes/2)
	})
}

func TestUnreachableClientsLeakNothing(t *testing.T) {
	runSimulation(t, Config{MaxPerIP: DefaultMaxPerIP}, func(w *testEnv) {
		host := w.newPublicHost()
		for i := range 120 {
			client := []func(*natsim.Host, netip.AddrPort) *testClient{w.dialUDPFrom, w.dialTCPFrom}[i%2](host, w.relayAddress())
			if i%3 == 0 {
				client.asPlayer(strconv.Itoa(i)).mustAllocate()
			} else {
				client.mustAllocate(rawAttribute(stun.AttrEvenPort, reserveNext))
			}
			client.bindChannel(firstChannel, client.relayed)
			if i%5 == 0 {
				client.releaseAllocation()
			}
		}
		w.internet.Partition(host.Site(), w.machine.Site())
		time.Sleep(allocationLifetime + 2*streamIdleTimeout)
		w.expectIdleAndEmpty()
		w.expectMetric("streams", w.server.metrics.streams, 0)
		assertEqual(w, "sockets", w.machine.OpenSockets(), 2)
	})
}

// pion cleans up after an allocation on another goroutine, by its 5-tuple.
func TestAllocateImmediatelyAfterRelease(t *testing.T) {
	runSimulation(t, Config{}, func(w *testEnv) {
		client := w.dialTCP().mustAllocate()
		for range 50 {
			client.writePacket(client.buildRequest(stun.MethodRefresh, lifetimeAttribute(0)).Raw)
			client.writePacket(client.buildRequest(stun.MethodAllocate, overUDP).Raw)
			client.readPacket()
			client.readPacket()
			client.expectCode(codeSuccess, stun.MethodRefresh)
		}
	})
}

// An exhaustedNetwork is a machine that has run out of ports or descriptors.
type exhaustedNetwork struct{ socket.Network }

func (exhaustedNetwork) ListenUDP(netip.AddrPort) (socket.Conn, error) { return nil, syscall.EMFILE }

func TestPlayersNeedNoPort(t *testing.T) {
	runSimulation(t, Config{}, func(w *testEnv) {
		w.config.Network = exhaustedNetwork{w.machine}
		w.restartRelay()
		w.dialUDP().expectCode(stun.CodeInsufficientCapacity, stun.MethodAllocate, overUDP)
		w.dialUDP().expectCode(stun.CodeInsufficientCapacity, stun.MethodAllocate, overUDP, rawAttribute(stun.AttrEvenPort, 0))
		w.dialUDP().asPlayer("a").mustAllocate()
	})
}

func TestAllocateOnIPv6OnlyMachine(t *testing.T) {
	runSimulation(t, Config{}, func(w *testEnv) {
		w.machine.Site().DisableIPv4()
		client := w.dialUDPFrom(w.newPublicHost(), w.relayAddress6())
		client.expectCode(stun.CodeAddrFamilyNotSupported, stun.MethodAllocate, overUDP, rawAttribute(stun.AttrRequestedAddressFamily, familyIPv4, 0, 0, 0))
		assertEqual(w, "relayed address", client.mustAllocate().relayed.Addr(), w.machine.Addr6())
	})
}

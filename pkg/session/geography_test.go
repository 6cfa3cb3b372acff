package session_test

import (
	"math"
	"math/rand/v2"
	"net/netip"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/server/relay"
	"github.com/punchthrough-net/punchthrough/internal/server/rendezvous"
	"github.com/punchthrough-net/punchthrough/internal/testing/testnet"
	"github.com/punchthrough-net/punchthrough/pkg/natsim"
)

// A coordinate is a latitude and a longitude in degrees.
type coordinate [2]float64

// regions has the data centre of each region, and then its players' cities.
var regions = [][]coordinate{
	// Frankfurt; London, Paris, Madrid, Berlin, Milan, Warsaw, Stockholm, Amsterdam, Vienna, Bucharest
	{{50.1, 8.7}, {51.5, -0.1}, {48.9, 2.4}, {40.4, -3.7}, {52.5, 13.4}, {45.5, 9.2}, {52.2, 21}, {59.3, 18.1}, {52.4, 4.9}, {48.2, 16.4}, {44.4, 26.1}},
	// Ashburn; New York, Chicago, Toronto, Atlanta, Miami, Dallas, Boston, Denver, Los Angeles, Seattle
	{{39, -77.5}, {40.7, -74}, {41.9, -87.6}, {43.7, -79.4}, {33.7, -84.4}, {25.8, -80.2}, {32.8, -96.8}, {42.4, -71.1}, {39.7, -105}, {34.1, -118.2}, {47.6, -122.3}},
	// Tokyo; Tokyo, Osaka, Sapporo, Fukuoka, Seoul, Busan, Taipei, Shanghai, Hong Kong, Manila
	{{35.7, 139.7}, {35.7, 139.7}, {34.7, 135.5}, {43.1, 141.4}, {33.6, 130.4}, {37.6, 127}, {35.2, 129.1}, {25, 121.6}, {31.2, 121.5}, {22.3, 114.2}, {14.6, 121}},
}

// accessRTTs has the range in milliseconds of each of ten equally likely access links: fibre, cable, DSL and mobile.
var accessRTTs = [10][2]float64{{2, 6}, {2, 6}, {2, 6}, {8, 20}, {8, 20}, {8, 20}, {8, 20}, {15, 35}, {15, 35}, {30, 60}}

// A location is a site on the map.
type location struct {
	site      *natsim.Site
	position  coordinate
	region    int
	accessRTT time.Duration
}

// A geography gives a world delays that follow from distance. Each route is 1.2 to 1.8 times as long
// as the great circle, independently of the others, so the triangle inequality does not always hold.
type geography struct {
	world
	random    *rand.Rand
	locations []*location
	routeRTTs map[[2]*location]time.Duration
}

func fromMilliseconds(count float64) time.Duration {
	return time.Duration(count * float64(time.Millisecond))
}

// startGeography starts the server in the first region, and a separate relay in each of the next two.
func startGeography(w *testnet.World) *geography {
	g := &geography{world: world{w}, random: w.Random(), routeRTTs: map[[2]*location]time.Duration{}}
	g.addLocation(&location{site: w.Machine.Site(), position: regions[0][0]})
	w.Config.Relays = []rendezvous.Relay{{}}
	for region := 1; region <= 2; region++ {
		machine := w.Site().Host()
		g.addLocation(&location{site: machine.Site(), position: regions[region][0], region: region})
		server := mustGet(relay.New(relay.Config{Network: machine, Secret: "secret"}))
		go server.ServeUDP(mustGet(machine.ListenUDP(netip.MustParseAddrPort("[::]:3478"))), nil) //nolint:errcheck // Close ends it
		w.T.Cleanup(func() { server.Close() })
		w.Config.Relays = append(w.Config.Relays, rendezvous.Relay{Address: machine.Addr().String() + ":3478", Secret: "secret"})
	}
	w.StartServer()
	return g
}

func (g *geography) addLocation(added *location) {
	const kilometresPerRTTMillisecond, routerMilliseconds = 100, 2
	for _, other := range g.locations {
		length := measureKilometres(added.position, other.position) * (1.2 + 0.6*g.random.Float64())
		rtt := fromMilliseconds(length/kilometresPerRTTMillisecond + routerMilliseconds)
		g.routeRTTs[[2]*location{added, other}], g.routeRTTs[[2]*location{other, added}] = rtt, rtt
		g.SetRouteConditions(added.site, other.site, natsim.Conditions{Delay: rtt / 2})
		g.SetRouteConditions(other.site, added.site, natsim.Conditions{Delay: rtt / 2})
	}
	g.locations = append(g.locations, added)
}

func measureKilometres(a, b coordinate) float64 {
	const earthRadius, radian = 6371, math.Pi / 180
	cosine := math.Sin(a[0]*radian)*math.Sin(b[0]*radian) + math.Cos(a[0]*radian)*math.Cos(b[0]*radian)*math.Cos((a[1]-b[1])*radian)
	return earthRadius * math.Acos(min(cosine, 1))
}

// addHome returns a machine within about 100 km of a random city of region. A fifth of its access link's mean delay is jitter.
func (g *geography) addHome(region int) (*natsim.Host, *location) {
	city, access := regions[region][1+g.random.IntN(len(regions[region])-1)], accessRTTs[g.random.IntN(len(accessRTTs))]
	machine := g.Home(natsim.PortRestricted)
	home := &location{
		site: machine.Site(), region: region, position: coordinate{city[0] + 2*g.random.Float64() - 1, city[1] + 2*g.random.Float64() - 1},
		accessRTT: fromMilliseconds(access[0] + (access[1]-access[0])*g.random.Float64()),
	}
	home.site.SetConditions(natsim.Conditions{Delay: home.accessRTT * 2 / 5, Jitter: home.accessRTT / 5})
	g.addLocation(home)
	return machine, home
}

// findRTT returns the mean RTT of the direct path between a and b.
func (g *geography) findRTT(a, b *location) time.Duration {
	return a.accessRTT + g.routeRTTs[[2]*location{a, b}] + b.accessRTT
}

// Testcontrol runs Tailscale's test control server, with one DERP region: a derper at the same IP address.
// Tailscale's own cmd/testcontrol cannot be given a DERP map.
//
//	testcontrol IP:PORT
package main

import (
	"fmt"
	"log"
	"net"
	"net/http"
	"net/netip"
	"os"

	"tailscale.com/tailcfg"
	"tailscale.com/tstest/integration/testcontrol"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: testcontrol IP:PORT")
	}
	address := netip.MustParseAddrPort(os.Args[1])
	ip := address.Addr().String()
	// The derper has a self-signed certificate.
	derper := &tailcfg.DERPNode{Name: "1a", RegionID: 1, HostName: ip, IPv4: ip, IPv6: "none", InsecureForTests: true}
	control := &testcontrol.Server{
		ExplicitBaseURL: "http://" + address.String(),
		DERPMap: &tailcfg.DERPMap{Regions: map[tailcfg.DERPRegionID]*tailcfg.DERPRegion{
			1: {RegionID: 1, RegionCode: "lab", Nodes: []*tailcfg.DERPNode{derper}},
		}},
		// Clients take some fast paths only for peers that are online, as a production server reports.
		AllOnline: true,
	}
	listener, err := net.Listen("tcp", address.String())
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("ready")
	log.Fatal(http.Serve(listener, control))
}

//go:build linux

package main

import (
	"net"

	"github.com/pion/ice/v4"
	"github.com/pion/webrtc/v4"

	"github.com/punchthrough-net/punchthrough/bench/internal/measure"
)

// pionStar uses detached data channels that are unordered and never retransmit.
func pionStar(peers int) *star {
	s, hostAPI := newStar(), newPionAPI()
	for range peers {
		host, openHost := newPionEnd(hostAPI, s)
		guest, openGuest := newPionEnd(newPionAPI(), s)
		exchangeDescription(guest, host, measure.Must(guest.CreateOffer(nil)))
		exchangeDescription(host, guest, measure.Must(host.CreateAnswer(nil)))
		s.addPeer(<-openHost, <-openGuest)
	}
	return s
}

// newPionAPI returns a maker of connections that share one loopback socket.
func newPionAPI() *webrtc.API {
	var settings webrtc.SettingEngine
	settings.DetachDataChannels()
	settings.EnableSCTPZeroChecksum(true)
	settings.SetICEUDPMux(webrtc.NewICEUDPMux(nil, listenUDP()))
	settings.SetICEMulticastDNSMode(ice.MulticastDNSModeDisabled)
	settings.SetNetworkTypes([]webrtc.NetworkType{webrtc.NetworkTypeUDP4})
	settings.SetIncludeLoopbackCandidate(true)
	settings.SetIPFilter(net.IP.IsLoopback)
	return webrtc.NewAPI(webrtc.WithSettingEngine(settings))
}

// newPionEnd returns a connection, and its channel's send once that opens.
func newPionEnd(api *webrtc.API, s *star) (*webrtc.PeerConnection, <-chan func([]byte) error) {
	conn := measure.Must(api.NewPeerConnection(webrtc.Configuration{}))
	channel := measure.Must(conn.CreateDataChannel("game", &webrtc.DataChannelInit{
		Ordered: new(false), MaxRetransmits: new(uint16(0)), Negotiated: new(true), ID: new(uint16(0)),
	}))
	open := make(chan func([]byte) error, 1)
	channel.OnOpen(func() {
		detached := measure.Must(channel.Detach())
		go s.countReads(detached.Read)
		open <- func(message []byte) error {
			_, err := detached.Write(message)
			return err
		}
	})
	return conn, open
}

func exchangeDescription(from, to *webrtc.PeerConnection, description webrtc.SessionDescription) {
	gathered := webrtc.GatheringCompletePromise(from)
	measure.Check(from.SetLocalDescription(description))
	<-gathered
	measure.Check(to.SetRemoteDescription(*from.LocalDescription()))
}

package portmap

import (
	"encoding/binary"
	"encoding/xml"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
)

var (
	loopback = netip.MustParseAddr("127.0.0.1")
	outside  = netip.MustParseAddr("203.0.113.7")
)

// A fakeRouter serves the three protocols on loopback, from one mapping table.
type fakeRouter struct {
	quirks
	gateway gateway
	web     *httptest.Server

	mu     sync.Mutex
	table  map[uint16]entry // by external port
	adds   int
	nonces map[uint16][12]byte
}

type entry struct {
	client  string
	port    uint16
	seconds uint32
}

type quirks struct {
	speaks        []string
	dropsFirst    bool // loses every other datagram, from the first
	onlyPermanent bool
	noRenewal     bool // calls a repeated AddPortMapping a conflict
	noLookup      bool // lacks GetSpecificPortMappingEntry
	refuses       bool
	isLegacy      bool // has only the device and service types of TR-064
}

func newFakeRouter(t *testing.T, q quirks) *fakeRouter {
	r := &fakeRouter{quirks: q, table: map[uint16]entry{}, nonces: map[uint16][12]byte{}}
	r.web = httptest.NewServer(r)
	t.Cleanup(r.web.Close)
	r.gateway = gateway{
		addr: loopback, local: loopback,
		pcpPort:   serveUDP(t, r.withPacketLoss(r.handleMappingRequest)).Port(),
		ssdpPort:  serveUDP(t, func([]byte) []byte { return nil }).Port(),
		ssdpGroup: serveUDP(t, r.withPacketLoss(r.handleSearch)),
	}
	return r
}

func (r *fakeRouter) newDiscoverer() discoverer {
	return discoverer{func() (gateway, error) { return r.gateway, nil }, systemDiscoverer.protocols}
}

func (r *fakeRouter) copyMappings() map[uint16]entry {
	r.mu.Lock()
	defer r.mu.Unlock()
	return maps.Clone(r.table)
}

// restartWith replaces the router's table.
func (r *fakeRouter) restartWith(table map[uint16]entry) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.table, r.nonces = maps.Clone(table), map[uint16][12]byte{}
}

func serveUDP(t *testing.T, response func([]byte) []byte) netip.AddrPort {
	conn, err := gateway{local: loopback}.listenUDP()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	go func() {
		for packet := make([]byte, 1500); ; {
			size, from, err := conn.ReadFromUDPAddrPort(packet)
			if err != nil {
				return
			}
			if response := response(packet[:size]); response != nil {
				_, _ = conn.WriteToUDPAddrPort([]byte("?"), from) // noise, to be skipped
				_, _ = conn.WriteToUDPAddrPort(response, from)
			}
		}
	}()
	return conn.LocalAddr().(*net.UDPAddr).AddrPort()
}

func (r *fakeRouter) withPacketLoss(response func([]byte) []byte) func([]byte) []byte {
	seen := 0
	return func(request []byte) []byte {
		seen++
		if r.dropsFirst && seen%2 == 1 {
			return nil
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		return response(request)
	}
}

// updateMapping creates or deletes a mapping as PCP and NAT-PMP do, and returns the external port.
func (r *fakeRouter) updateMapping(port, suggestedPort uint16, seconds uint32) uint16 {
	maps.DeleteFunc(r.table, func(_ uint16, e entry) bool { return e.client == loopback.String() && e.port == port })
	if seconds == 0 {
		return 0
	}
	for r.table[suggestedPort] != (entry{}) {
		suggestedPort++
	}
	r.table[suggestedPort] = entry{loopback.String(), port, seconds}
	return suggestedPort
}

func (r *fakeRouter) handleMappingRequest(request []byte) []byte {
	pcp, pmp := slices.Contains(r.speaks, PCP), slices.Contains(r.speaks, NATPMP)
	switch {
	case request[0] == 2 && pcp:
		return r.handlePCP(request)
	case request[0] == 0 && pmp:
		return r.handleNATPMP(request)
	case pcp:
		return append([]byte{2, request[1] | 0x80, 0, 1}, make([]byte, 20)...)
	case pmp:
		return []byte{0, 0, 0, 1, 0, 0, 0, 0}
	default:
		return nil
	}
}

func (r *fakeRouter) handlePCP(request []byte) []byte {
	response := slices.Clone(request)
	response[1] |= 0x80
	clear(response[8:24])
	if request[1] == 0 {
		return response
	}
	port, nonce := binary.BigEndian.Uint16(request[40:]), [12]byte(request[24:])
	if known, ok := r.nonces[port]; r.refuses || ok && known != nonce {
		response[3] = 2
		return response
	}
	r.nonces[port] = nonce
	granted := r.updateMapping(port, binary.BigEndian.Uint16(request[42:]), binary.BigEndian.Uint32(request[4:]))
	return appendIPv6Address(binary.BigEndian.AppendUint16(response[:42], granted), outside)
}

func (r *fakeRouter) handleNATPMP(request []byte) []byte {
	response := []byte{0, request[1] | 0x80, 0, 0, 0, 0, 0, 0}
	switch {
	case request[1] == 0:
		return append(response, outside.AsSlice()...)
	case r.refuses:
		response[3] = 2
		return response
	}
	granted := r.updateMapping(binary.BigEndian.Uint16(request[4:]), binary.BigEndian.Uint16(request[6:]), binary.BigEndian.Uint32(request[8:]))
	return append(binary.BigEndian.AppendUint16(append(response, request[4:6]...), granted), request[8:12]...)
}

func searchResponse(location string) []byte {
	return []byte("HTTP/1.1 200 OK\r\nST: " + gatewayDevice + "1\r\nLOCATION: " + location + "\r\n\r\n")
}

func (r *fakeRouter) handleSearch(request []byte) []byte {
	if !slices.Contains(r.speaks, UPnP) || r.isLegacy && !strings.Contains(string(request), legacyGatewayDevice) {
		return nil
	}
	return []byte(r.convertTypes(string(searchResponse(r.web.URL + "/root.xml"))))
}

// convertTypes returns text with the device and service types that the router has.
func (r *fakeRouter) convertTypes(text string) string {
	if r.isLegacy {
		return strings.ReplaceAll(text, "schemas-upnp-org", "dslforum-org")
	}
	return text
}

// description is in Latin-1, has a bare ampersand, and lists first a connection
// that is down.
const description = `<?xml version="1.0" encoding="ISO-8859-1"?>
<root xmlns="urn:schemas-upnp-org:device-1-0"><device><friendlyName>T` + "\xe9" + `l & Co</friendlyName>
<deviceList><device><deviceList><device><serviceList>
<service><serviceType>urn:schemas-upnp-org:service:WANIPConnection:1</serviceType><controlURL>/down</controlURL></service>
<service><serviceType> urn:schemas-upnp-org:service:WANPPPConnection:1 </serviceType><controlURL> up </controlURL></service>
</serviceList></device></deviceList></device></deviceList></device></root>`

func soapResponse(content string) string {
	return `<s:Envelope xmlns:s="http://schemas.xmlsoap.org/soap/envelope/"><s:Body>` + content + `</s:Body></s:Envelope>`
}

func soapFault(code int) string {
	return soapResponse(fmt.Sprintf(`<s:Fault><detail><UPnPError><errorCode>%d</errorCode></UPnPError></detail></s:Fault>`, code))
}

func (r *fakeRouter) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	response := r.convertTypes(description)
	if request.Method == http.MethodPost {
		output, fault := r.performAction(request)
		response = soapResponse("<u:Response>" + output + "</u:Response>")
		if fault != 0 {
			w.WriteHeader(http.StatusInternalServerError)
			response = soapFault(fault)
		}
	}
	_, _ = io.WriteString(w, response)
}

func (r *fakeRouter) performAction(request *http.Request) (output string, fault int) {
	var envelope struct {
		Body struct {
			Action struct {
				XMLName                          xml.Name
				NewExternalPort, NewInternalPort uint16
				NewInternalClient                string
				NewLeaseDuration                 uint32
			} `xml:",any"`
		}
	}
	err := xml.NewDecoder(request.Body).Decode(&envelope)
	in := envelope.Body.Action
	if err != nil || strings.Trim(request.Header.Get("Soapaction"), `"`) != in.XMLName.Space+"#"+in.XMLName.Local {
		return "", 401
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	held, taken := r.table[in.NewExternalPort]
	switch action := in.XMLName.Local; {
	case request.URL.Path == "/down":
		return "<NewExternalIPAddress>0.0.0.0</NewExternalIPAddress>", 0
	case action == "GetExternalIPAddress":
		return fmt.Sprintf("<NewExternalIPAddress>%v</NewExternalIPAddress>", outside), 0
	case action == "GetSpecificPortMappingEntry" && r.noLookup:
		return "", 401
	case action != "AddPortMapping" && !taken:
		return "", 714
	case action == "GetSpecificPortMappingEntry":
		return fmt.Sprintf("<NewInternalPort>%d</NewInternalPort><NewInternalClient>%s</NewInternalClient>", held.port, held.client), 0
	case action == "DeletePortMapping":
		delete(r.table, in.NewExternalPort)
	case r.refuses:
		return "", 606
	case r.onlyPermanent && in.NewLeaseDuration != 0:
		return "", 725
	case taken && (r.noRenewal || held.client != in.NewInternalClient):
		return "", 718
	default:
		r.table[in.NewExternalPort] = entry{in.NewInternalClient, in.NewInternalPort, in.NewLeaseDuration}
		r.adds++
	}
	return "", 0
}

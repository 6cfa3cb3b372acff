// Package appgamekit implements the exchange server for the AppGameKit community's punch-through
// sample. It shares no state with native sessions.
//
// A message is one datagram of fields with no header. An integer (i) is 4 bytes,
// little-endian, and a string (s) is its length as an integer and then its bytes.
// The first field is a tag:
//
//	+Server         host to us    s name, s local IP, i game port
//	+List           anyone to us
//	+SERVERS        in reply      i index from 1, and a host
//	+SERVERSDONE    after those
//	+Client         joiner to us  s name, s host's public IP, i host's game port, s local IP, i game port
//	+CLIENTCONNECT  us to host    the joiner
//
// A host or a joiner is: s name, s local IP, i game port, s public IP, i observed port.
package appgamekit

import (
	"encoding/binary"
	"errors"
	"math"
	"net/netip"
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	// maxMessage is the size of AppGameKit's largest datagram.
	maxMessage = 1400
	// maxName and maxLocalIP are the lengths, in bytes, to which those strings are truncated. The protocol
	// has no error response.
	maxName    = 64
	maxLocalIP = 45
)

const (
	tagServer        = "+Server"
	tagList          = "+List"
	tagServers       = "+SERVERS"
	tagServersDone   = "+SERVERSDONE"
	tagClient        = "+Client"
	tagClientConnect = "+CLIENTCONNECT"
)

var errMalformed = errors.New("not a request of the exchange protocol")

// A player is a host or a joiner.
type player struct {
	name string
	// localIP is text, since real joiners send "+Client" for it.
	localIP  string
	gamePort uint16
	observed netip.AddrPort
}

// A request is a message to the server.
type request struct {
	tag    string
	sender player
	// target is the public IP and game port of the host that a joiner requests.
	target netip.AddrPort
}

// parseRequest decodes datagram, whose source address is from. As AppGameKit does, it ignores bytes
// after the last field.
func parseRequest(datagram []byte, from netip.AddrPort) (request, error) {
	f := fieldReader{rest: datagram, bad: len(datagram) > maxMessage}
	r := request{sender: player{observed: from}}
	switch string(f.readBytes()) {
	case tagList:
		r.tag = tagList
	case tagServer:
		r.tag = tagServer
		r.sender.name, r.sender.localIP, r.sender.gamePort = f.readText(maxName), f.readText(maxLocalIP), f.readPort()
	case tagClient:
		r.tag = tagClient
		r.sender.name, r.target = f.readText(maxName), netip.AddrPortFrom(f.readAddr(), f.readPort())
		r.sender.localIP, r.sender.gamePort = f.readText(maxLocalIP), f.readPort()
	}
	if f.bad || r.tag == "" {
		return request{}, errMalformed
	}
	return r, nil
}

// A fieldReader decodes the fields of a datagram in order. A missing or invalid field sets bad and
// reads as zero.
type fieldReader struct {
	rest []byte
	bad  bool
}

func (f *fieldReader) readInteger(maximum int) int {
	if len(f.rest) < 4 || int64(binary.LittleEndian.Uint32(f.rest)) > int64(maximum) {
		f.bad = true
		return 0
	}
	value := binary.LittleEndian.Uint32(f.rest)
	f.rest = f.rest[4:]
	return int(value)
}

func (f *fieldReader) readBytes() []byte {
	size := f.readInteger(len(f.rest) - 4)
	value := f.rest[:size]
	f.rest = f.rest[size:]
	return value
}

func (f *fieldReader) readPort() uint16 { return uint16(f.readInteger(math.MaxUint16)) }

func (f *fieldReader) readAddr() netip.Addr {
	addr, err := netip.ParseAddr(strings.TrimSpace(string(f.readBytes())))
	f.bad = f.bad || err != nil
	return addr.Unmap()
}

// readText reads a string that is shown to other players. It truncates it to size bytes at a character
// boundary, and replaces each unprintable character with a question mark.
func (f *fieldReader) readText(size int) string {
	var text []byte
	for _, r := range string(f.readBytes()) {
		if r == utf8.RuneError || !unicode.IsGraphic(r) {
			r = '?'
		}
		if len(text)+utf8.RuneLen(r) > size {
			break
		}
		text = utf8.AppendRune(text, r)
	}
	return string(text)
}

func appendInteger(b []byte, value int) []byte {
	return binary.LittleEndian.AppendUint32(b, uint32(value))
}

func appendString(b []byte, value string) []byte {
	return append(appendInteger(b, len(value)), value...)
}

func appendPlayer(b []byte, p player) []byte {
	b = appendInteger(appendString(appendString(b, p.name), p.localIP), int(p.gamePort))
	return appendInteger(appendString(b, p.observed.Addr().String()), int(p.observed.Port()))
}

package tunnel

import (
	"fmt"
	"net/netip"
	"strings"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// MinecraftDiscovery is where Minecraft: Java Edition announces a world that is open to the LAN.
var MinecraftDiscovery = netip.MustParseAddrPort("224.0.2.60:4445")

// A minecraftAnnouncement is the text "[MOTD]title[/MOTD][AD]port[/AD]". The client connects to
// that TCP port at the datagram's source address.
type minecraftAnnouncement struct {
	title string
	port  uint16
}

// parseMinecraftAnnouncement returns the zero value if payload is malformed.
func parseMinecraftAnnouncement(payload []byte) minecraftAnnouncement {
	text, hasTitle := strings.CutPrefix(string(payload), "[MOTD]")
	title, text, _ := strings.Cut(text, "[/MOTD]")
	text, hasPort := strings.CutPrefix(text, "[AD]")
	portText, _, isComplete := strings.Cut(text, "[/AD]")
	port, err := wire.ParsePort(portText)
	if !hasTitle || !hasPort || !isComplete || err != nil {
		return minecraftAnnouncement{}
	}
	return minecraftAnnouncement{title, port}
}

func (a minecraftAnnouncement) encodePayload() []byte {
	return fmt.Appendf(nil, "[MOTD]%s[/MOTD][AD]%d[/AD]", a.title, a.port)
}

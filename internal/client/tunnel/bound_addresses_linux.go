package tunnel

import (
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
)

// listBoundAddresses returns the addresses at which programs listen on port. It reads the kernel's
// socket tables, because a trial bind could make a game that is just starting fail.
func listBoundAddresses(port Port) ([]netip.Addr, error) {
	path := "/proc/net/" + port.Protocol.String()
	ipv4Table, err := os.ReadFile(path)
	ipv6Table, _ := os.ReadFile(path + "6") // absent without IPv6
	return parseSocketTable(string(ipv4Table)+string(ipv6Table), port.Number), err
}

// parseSocketTable returns the local address of each unconnected socket in table that has port. A
// line starts "SLOT: LOCAL REMOTE", and an address is "IP:PORT" in hexadecimal. See proc_net(5).
func parseSocketTable(table string, port uint16) (addresses []netip.Addr) {
	suffix := fmt.Sprintf(":%04X", port)
	for line := range strings.Lines(table) {
		fields := strings.Fields(line)
		if len(fields) < 3 || !strings.HasSuffix(fields[1], suffix) || !strings.HasSuffix(fields[2], ":0000") {
			continue
		}
		bytes, err := hex.DecodeString(strings.TrimSuffix(fields[1], suffix))
		if err != nil || len(bytes)%4 != 0 {
			continue
		}
		for word := range slices.Chunk(bytes, 4) { // printed as integers in the machine's byte order
			binary.NativeEndian.PutUint32(word, binary.BigEndian.Uint32(word))
		}
		if ip, isValid := netip.AddrFromSlice(bytes); isValid {
			addresses = append(addresses, ip.Unmap())
		}
	}
	return addresses
}

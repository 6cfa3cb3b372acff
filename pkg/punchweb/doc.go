// Package punchweb lets a native game connect directly to players in a browser. Import it for that effect:
//
//	import _ "github.com/punchthrough-net/punchthrough/pkg/punchweb"
//
// Every endpoint of the program then accepts WebRTC data channels on its own UDP port.
// Without the import a game links no WebRTC code, and plays with browsers through
// the relay. In a browser the import does nothing.
package punchweb

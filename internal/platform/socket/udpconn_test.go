package socket

import (
	"io/fs"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/punchthrough-net/punchthrough/internal/testing/testenv"
)

// A UDP socket that package net opens directly fails under Wine; see udpconn_windows.go.
func TestProductOpensUDPSocketsOnlyThroughThisPackage(t *testing.T) {
	directOpen := regexp.MustCompile(`\bnet\.(ListenUDP|ListenMulticastUDP|ListenPacket|DialUDP)\(|\.(Dial|DialContext|DialTimeout|DialUDP|ListenPacket)\([^"\n]*"udp[46]?"`)
	checkout := os.DirFS(testenv.ModuleRoot(t))
	for _, directory := range []string{"cmd", "examples", "internal", "pkg"} {
		err := fs.WalkDir(checkout, directory, func(path string, _ fs.DirEntry, err error) error {
			if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
				return err
			}
			source, err := fs.ReadFile(checkout, path)
			if call := directOpen.Find(source); call != nil {
				t.Errorf("%s calls %s; expected socket.ListenUDPConn or socket.DialUDPConn", path, call)
			}
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
	}
}

//go:build linux

package main

import (
	"bytes"
	"compress/gzip"
	"io/fs"
	"mime"
	"net/http"
	"os"
	"os/exec"
	"path"
	"path/filepath"

	"github.com/punchthrough-net/punchthrough/bench/internal/measure"
)

// peerJSDirectory is the npm project that pins PeerJS and its server.
const peerJSDirectory = "browser/peerjs"

// A site maps a URL path to its content, compressed with gzip. Browsers accept brotli only over HTTPS.
type site map[string][]byte

// buildSite builds the npm package, installs PeerJS, and returns both with the benchmark's page.
func buildSite() site {
	dist := measure.TempDir()
	runCommand("make", "-C", "..", "npm", "DIST="+dist)
	runCommand("tar", "-C", dist, "-xf", measure.Must(filepath.Glob(dist + "/*.tgz"))[0])
	runCommand("npm", "ci", "--prefix", peerJSDirectory, "--prefer-offline", "--ignore-scripts", "--no-audit", "--no-fund")
	files := site{}
	files.addDirectory("/", "browser/page")
	files.addDirectory("/punchthrough", dist+"/package/dist")
	files.addDirectory("/peerjs", peerJSDirectory+"/node_modules/peerjs/dist")
	return files
}

func runCommand(program string, args ...string) {
	command := exec.Command(program, args...)
	command.Stdout, command.Stderr = os.Stderr, os.Stderr
	measure.Check(command.Run())
}

func (s site) addDirectory(prefix, directory string) {
	for _, name := range measure.Must(fs.Glob(os.DirFS(directory), "*.*")) {
		var compressed bytes.Buffer
		writer := gzip.NewWriter(&compressed)
		measure.Must(writer.Write(measure.Must(os.ReadFile(filepath.Join(directory, name)))))
		measure.Check(writer.Close())
		s[path.Join(prefix, name)] = compressed.Bytes()
	}
}

// ServeHTTP forbids caching, so that each page load is cold.
func (s site) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	content, ok := s[r.URL.Path]
	if !ok {
		http.NotFound(w, r)
		return
	}
	w.Header().Set("Content-Type", mime.TypeByExtension(path.Ext(r.URL.Path)))
	w.Header().Set("Content-Encoding", "gzip")
	w.Header().Set("Cache-Control", "no-store")
	_, _ = w.Write(content) // A failure shows as a page that prints nothing.
}

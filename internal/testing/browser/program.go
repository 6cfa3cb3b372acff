//go:build linux

package browser

import (
	"bytes"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/testing/testenv"
)

// programPage is the format of a page that runs program.wasm. Its argument is Go's wasm_exec.js.
const programPage = `<!doctype html>
<script>%s</script>
<script type="module">
console.log = (line) => parent.postMessage(line, "*");
const go = new Go();
go.argv.push(...new URLSearchParams(location.search).getAll("arg"));
go.exit = (code) => console.log("exit " + code);
WebAssembly.instantiateStreaming(fetch("program.wasm"), go.importObject)
  .then(({ instance }) => go.run(instance))
  .catch((error) => console.log("exception " + error));
</script>`

// A Program is a Go program compiled to WebAssembly.
type Program string

var (
	buildMutex sync.Mutex
	// programFiles maps each URL path of [ProgramHandler] to its content.
	programFiles sync.Map
	// buildTime is the modification time of programFiles, which lets a browser cache them.
	buildTime = time.Now()
)

// BuildProgram compiles the module's package in directory, such as "cmd/punch", once per process.
func BuildProgram(t testing.TB, directory string) Program {
	t.Helper()
	buildMutex.Lock()
	defer buildMutex.Unlock()
	if _, isBuilt := programFiles.Load("/" + directory + "/"); isBuilt {
		return Program(directory)
	}
	binary := filepath.Join(t.TempDir(), "program.wasm")
	build := exec.CommandContext(t.Context(), "go", "-C", testenv.ModuleRoot(t), "build", "-ldflags=-s", "-o", binary, "./"+directory)
	build.Env = append(os.Environ(), "GOOS=js", "GOARCH=wasm")
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("build %s: %v\n%s", directory, err, output)
	}
	module, err := os.ReadFile(binary)
	failOnError(t, err)
	goRoot, err := exec.CommandContext(t.Context(), "go", "env", "GOROOT").Output()
	failOnError(t, err)
	runtimeScript, err := os.ReadFile(filepath.Join(strings.TrimSpace(string(goRoot)), "lib", "wasm", "wasm_exec.js"))
	failOnError(t, err)
	programFiles.Store("/"+directory+"/program.wasm", module)
	programFiles.Store("/"+directory+"/", fmt.Appendf(nil, programPage, runtimeScript))
	return Program(directory)
}

// ProgramHandler serves the page of each built program at /DIRECTORY/.
func ProgramHandler() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		content, ok := programFiles.Load(r.URL.Path)
		if !ok {
			http.NotFound(w, r)
			return
		}
		http.ServeContent(w, r, r.URL.Path, buildTime, bytes.NewReader(content.([]byte)))
	})
}

// Run runs program with args in a new page. The page's output is the program's standard output
// and standard error, and then "exit CODE".
func (b *Browser) Run(t testing.TB, program Program, args ...string) *Page {
	t.Helper()
	return b.Open(t, b.ProgramURL(program, args...))
}

// ProgramURL returns the URL of a page that runs program with args.
func (b *Browser) ProgramURL(program Program, args ...string) string {
	return b.origin + "/programs/" + string(program) + "/?" + url.Values{"arg": args}.Encode()
}

//go:build lab && linux

package npm

import (
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/punchthrough-net/punchthrough/test/programs"
)

// maxDownloadSize is the limit on everything that a page fetches from the package, with brotli.
const maxDownloadSize = 2_300_000

// measureDownload returns the bytes of p's installed scripts and WebAssembly, each compressed by brotli.
func measureDownload(t testing.TB, p project) int {
	const script = `
		const files = fs.globSync("node_modules/punchthrough/dist/*.{js,wasm}");
		const params = { [zlib.constants.BROTLI_PARAM_QUALITY]: 10, [zlib.constants.BROTLI_PARAM_LGWIN]: 24 };
		assert(files.some((file) => file.endsWith(".wasm")));
		files.reduce((sum, file) => sum + zlib.brotliCompressSync(fs.readFileSync(file), { params }).length, 0)`
	output := programs.Run(t, p.newCommand("node", "--print", script))
	return must(strconv.Atoi(strings.TrimSpace(output)))(t)
}

// TestDownloadSize uses quality 10. A host would use 11, whose output is smaller but takes three times as long.
func TestDownloadSize(t *testing.T) {
	t.Parallel()
	size := measureDownload(t, newProject(t))
	t.Logf("the download has %d bytes", size)
	if size > maxDownloadSize {
		t.Errorf("expected at most %d", maxDownloadSize)
	}
}

// TestInNode runs the tests in bindings/js/test, after checking them and the manual's TypeScript against the installed declarations.
func TestInNode(t *testing.T) {
	t.Parallel()
	p := newProject(t)
	p.copyTree(t, "test", "../../bindings/js/test")
	const declarations = `import { Channel, openEndpoint } from "punchthrough"; declare const serverUrl: string, code: string, x: number, y: number;`
	p.writeFile(t, "manual.ts", declarations+readCodeBlocks(t, "ts")[0])
	modules := must(filepath.Abs("../../bindings/js/node_modules"))(t)
	p.writeFile(t, "tsconfig.json", `{"compilerOptions": {"module": "nodenext", "strict": true, "noEmit": true, "allowImportingTsExtensions": true, "types": ["node"]}}`)
	programs.Run(t, p.newCommand(modules+"/.bin/tsc", "--typeRoots", modules+"/@types"))

	tests := p.newCommand("node", "--test", "--test-isolation=none", "--test-force-exit", "--test-timeout=120000", "test/*.test.ts")
	tests.Env = append(tests.Env, "PUNCH_SERVER="+startServer(t))
	output := programs.Run(t, tests)
	t.Log(output)
	if strings.Contains(output, "pass 0") {
		t.Error("no test ran")
	}
}

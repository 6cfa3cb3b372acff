//go:build linux

// Package browser runs headless Chromium for tests, in an isolated network namespace.
package browser

import (
	"context"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/punchthrough-net/punchthrough/internal/testing/testenv"
)

// isolated is the environment variable that marks the run inside the namespace. Its value is the
// binary's path.
const isolated = "BROWSER_TEST_ISOLATED"

// Isolate builds command, reruns the test in a network namespace with only loopback, and there calls
// test with the binary's path. Chromium needs the isolation because it scans the LAN and contacts its
// vendor.
func Isolate(t *testing.T, command string, test func(binary string)) {
	testenv.NeedRoot(t)
	testenv.NeedProgram(t, "chromium")
	testenv.NeedProgram(t, "ip")
	if binary := os.Getenv(isolated); binary != "" {
		IP(t, "link set lo up")
		test(binary)
		return
	}
	again := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
	again.Env = append(os.Environ(), isolated+"="+testenv.Build(t, command))
	again.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}
	output, err := again.CombinedOutput()
	t.Logf("%s", output)
	if err != nil {
		t.Fatal(err)
	}
}

// IP runs commands of ip(8), within [Isolate].
func IP(t *testing.T, commands ...string) {
	for _, command := range commands {
		if output, err := exec.Command("ip", strings.Fields(command)...).CombinedOutput(); err != nil {
			t.Fatalf("ip %s: %v\n%s", command, err, output)
		}
	}
}

// Open shows a page until the test ends, and returns its context for chromedp.
func Open(t *testing.T, url string, options ...chromedp.ExecAllocatorOption) context.Context {
	options = slices.Concat(chromedp.DefaultExecAllocatorOptions[:], options)
	ctx, cancel := chromedp.NewExecAllocator(context.WithoutCancel(t.Context()),
		append(options, chromedp.ExecPath(testenv.NeedProgram(t, "chromium")), chromedp.DisableGPU, chromedp.NoSandbox)...)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewContext(ctx)
	t.Cleanup(cancel)
	if err := chromedp.Do(ctx, chromedp.Navigate(url)); err != nil {
		t.Fatal(err)
	}
	return ctx
}

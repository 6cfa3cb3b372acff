//go:build linux

package browser

import (
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

// A Page is a document in an iframe. It outputs a line with parent.postMessage(line, "*").
type Page struct {
	t     testing.TB
	close func()

	mu    sync.Mutex
	lines []string
	// readCount is the number of lines that WaitForLine has consumed.
	readCount int
	// changed is closed and replaced when a line is appended.
	changed chan struct{}
}

// Open shows url until t ends. If t has failed by then, the page's last lines are logged.
func (b *Browser) Open(t testing.TB, url string) *Page {
	t.Helper()
	p := &Page{t: t, changed: make(chan struct{})}
	b.mu.Lock()
	id := len(b.pages)
	b.pages = append(b.pages, p)
	b.mu.Unlock()
	b.sendCommand(t, command{id, url})
	p.close = sync.OnceFunc(func() { b.sendCommand(t, command{ID: id}) })
	t.Cleanup(func() {
		const loggedLineCount = 60
		if lines := p.Lines(); t.Failed() {
			t.Logf("%s printed:\n%s", url, strings.Join(lines[max(0, len(lines)-loggedLineCount):], "\n"))
		}
		p.Close()
	})
	return p
}

func (p *Page) appendLine(line string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.lines = append(p.lines, line)
	close(p.changed)
	p.changed = make(chan struct{})
}

// Lines returns all of the page's output so far.
func (p *Page) Lines() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clip(p.lines)
}

// WaitForLine consumes the output up to the next line that starts with prefix, and returns the
// rest of that line. It fails the test if there is none within a minute.
func (p *Page) WaitForLine(prefix string) string {
	p.t.Helper()
	timeout := time.After(waitTimeout)
	for {
		rest, changed := p.consumeLines(prefix)
		if changed == nil {
			return rest
		}
		select {
		case <-changed:
		case <-timeout:
			p.t.Fatalf("the page printed no line that starts with %q within %v", prefix, waitTimeout)
		}
	}
}

// consumeLines returns the rest of the next line with prefix, or else a channel that closes at the next line.
func (p *Page) consumeLines(prefix string) (rest string, changed <-chan struct{}) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, line := range p.lines[p.readCount:] {
		p.readCount++
		if rest, ok := strings.CutPrefix(line, prefix); ok {
			return rest, nil
		}
	}
	return "", p.changed
}

// Close removes the page's iframe, which ends its scripts and connections.
func (p *Page) Close() { p.close() }

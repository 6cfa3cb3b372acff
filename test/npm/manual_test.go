//go:build lab && linux

package npm

import (
	"net/url"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/punchthrough-net/punchthrough/internal/testing/browser"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/session"
	"github.com/punchthrough-net/punchthrough/test/programs"
)

// readCodeBlocks returns the code blocks in language of docs/browser.md.
func readCodeBlocks(t *testing.T, language string) (blocks []string) {
	manual := string(must(os.ReadFile("../../docs/browser.md"))(t))
	for _, match := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(manual, -1) {
		blocks = append(blocks, match[1])
	}
	return blocks
}

func TestManualExamplePlaysWithANativePlayer(t *testing.T) {
	t.Parallel()
	p := newProject(t)
	html, script := readCodeBlocks(t, "html"), readCodeBlocks(t, "js")[0]
	page, importMap := html[0], html[1]
	driver := string(must(os.ReadFile("testdata/driver.html"))(t))
	b := browser.Start(t, thisNamespace{}, browser.Chromium)

	p.writeFile(t, "index.html", page)
	p.writeFile(t, "main.js", script)
	p.writeFile(t, "public/driver.html", driver)
	t.Run("ViteDevelopmentServer", func(t *testing.T) {
		vite := programs.Start(t, p.newCommand("node_modules/.bin/vite", "--host", "127.0.0.1"))
		checkChat(t, b, vite.WaitForLine(`http://127.0.0.1:\d+`))
	})
	t.Run("ViteBuild", func(t *testing.T) {
		programs.Run(t, p.newCommand("node_modules/.bin/vite", "build", "--base", "./"))
		checkChat(t, b, serveStatic(b, p.getPath("dist")))
	})
	t.Run("ScriptTag", func(t *testing.T) {
		p.writeFile(t, "plain/index.html", strings.Replace(page, "<script", importMap+"<script", 1))
		p.writeFile(t, "plain/main.js", script)
		p.writeFile(t, "plain/driver.html", driver)
		p.copyTree(t, "plain/punchthrough", p.getPath("node_modules/punchthrough/dist"))
		checkChat(t, b, serveStatic(b, p.getPath("plain")))
	})
}

// checkChat has a native player chat with the example at baseURL, hand it the session, and get that back when the page closes.
func checkChat(t *testing.T, b *browser.Browser, baseURL string) {
	const nativeName = "<b>Nat</b>"
	serverURL := startServer(t)
	native := quickMatch(t, serverURL, session.Options{Game: "chat", PlayerName: nativeName})
	page := b.Open(t, baseURL+"/driver.html?"+url.Values{"server": {serverURL}, "name": {"Web"}}.Encode())
	page.WaitForLine(nativeName + " joined")
	message := waitForEvent[session.Message](t, native, nil)
	if string(message.Data) != "héllo" {
		t.Errorf("the message is %q; expected héllo", message.Data)
	}
	requireNoError(t, native.SendToAll([]byte("welcome"), punch.Reliable))
	page.WaitForLine(nativeName + ": welcome")

	requireNoError(t, native.HandOver(message.From))
	page.WaitForLine("You host")
	waitForEvent(t, native, func(e session.HostChanged) bool { return e.Host == message.From })
	page.Close()
	waitForEvent(t, native, func(e session.HostChanged) bool { return e.Host == native.Me() })
	if members := native.Members(); len(members) != 1 {
		t.Errorf("the members are %+v; expected the closed page to have left", members)
	}
}

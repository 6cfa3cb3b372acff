package tunnel

import (
	"strings"
	"testing"

	"github.com/punchthrough-net/punchthrough/pkg/punch"
)

const (
	sampleServer = "punch://play.example:3478/aebagaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaad7q"
	sampleInvite = sampleServer + "/K7QD-4MZX/5920"
)

func TestParseInviteIgnoresSurroundingText(t *testing.T) {
	for _, query := range []string{"", "?tls=443"} {
		made, err := NewInvite(sampleServer+query, "k7qd 4mzx", 5920)
		text := made.String()
		if err != nil || text != sampleInvite+query {
			t.Fatalf("NewInvite = %v, %v", made, err)
		}
		for _, pasted := range []string{
			text, text + "/", text + ".\r\n", strings.ToLower(text), strings.ToUpper(text), "(" + text + ")!", "“" + text + "”",
			`    punch join "` + text + `"`, "`punch join " + text + "`", text[:60] + "\n" + text[60:],
			"join " + text + " 2 slots left", text[:len(text)-2] + "\n" + text[len(text)-2:] + " see you",
		} {
			got, err := ParseInvite(pasted)
			if err != nil || got.Server() != sampleServer+query || got.Code() != "K7QD-4MZX" || got.Port() != 5920 {
				t.Errorf("ParseInvite(%q) = %v, %v", pasted, got, err)
			}
		}
	}
}

func TestInviteErrorNamesCause(t *testing.T) {
	for text, cause := range map[string]string{
		"K7QD-4MZX":                      "does not start with punch://",
		sampleInvite[:50]:                "a key has 52 characters",
		sampleServer:                     "only a server's URL",
		sampleServer + "/K7QD-4MZX":      "does not end in a code and a port",
		sampleInvite + "/1":              "does not end in a code and a port",
		sampleServer + "/K7QD/5920":      "a code has 8 characters",
		sampleServer + "/K7QD-4MZX/0":    "not a port",
		sampleServer + "/5920/K7QD-4MZX": "a code never contains",
	} {
		if _, err := ParseInvite(text); err == nil || !strings.HasPrefix(err.Error(), "bad invite: ") || !strings.Contains(err.Error(), cause) {
			t.Errorf("%q: error %v, expected one with %q", text, err, cause)
		}
	}
	if invite, err := NewInvite(sampleServer, "K7QD-4MZX", 0); err == nil {
		t.Errorf("made %v, which nobody can join", invite)
	}
}

func FuzzParseInvite(f *testing.F) {
	f.Add(sampleInvite)
	f.Add("punch join '" + sampleInvite + "?tls=443'")
	f.Fuzz(func(t *testing.T, text string) {
		invite, err := ParseInvite(text)
		if err != nil {
			return
		}
		if again, err := ParseInvite(invite.String()); err != nil || again != invite {
			t.Fatalf("%q read as %v, and that as %v, %v", text, invite, again, err)
		}
		// The host's friends paste it into a shell.
		if strings.ContainsAny(invite.String(), " \n\"'`$;&|<>()!\\") {
			t.Fatalf("%q is more than one word to a shell", invite)
		}
	})
}

func TestDirectInviteNeedsNoServer(t *testing.T) {
	address := "punch://203.0.113.7:7777/" + punch.NewIdentity().Key().String() + "/direct"
	made, err := NewInvite(punch.NoServer, address, 5920)
	if err != nil || made.String() != address+"/5920" {
		t.Fatalf("made %v, %v", made, err)
	}
	read, err := ParseInvite(" " + strings.ToUpper(made.String()) + "\r\n")
	if err != nil || read.Server() != punch.NoServer || read.Code() != address || read.Port() != 5920 {
		t.Errorf("read %+v, %v", read, err)
	}
}

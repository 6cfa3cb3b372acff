package wire

import (
	"strings"
	"testing"
)

func listSampleInvites() (invites []Invite) {
	for _, server := range []ServerURL{{Host: "play.example", Port: 3478}, {Host: "2001:db8::1", Port: 1, TLSPort: 443}} {
		code := Code([]byte("K7QD4MZX"))
		invites = append(invites, Invite{Server: server, Code: code}, Invite{Server: server, Code: code, GamePort: 5920},
			Invite{Server: server, IsDirect: true, GamePort: 80})
	}
	return invites
}

func TestParseInviteFindsInviteInChatText(t *testing.T) {
	templates := []string{
		"@", "@.", "join @ now", "Ann (20:15): @, we need 3 more!", "@ 2 slots left", "@\r\nsee you", "@? anyone", "@ / thanks",
		"[@](@)", "<@|join>", `{"invite":"@","to":"Bo"}`, "快来@。等你", "**@** 🎮 go", "@\u00a0at 8", "not punch://typo but @ please",
		strings.Repeat("text ", 1000) + "@" + strings.Repeat(" text", 1000),
	}
	for _, expected := range listSampleInvites() {
		text := expected.String()
		var inputs []string
		for _, template := range templates {
			inputs = append(inputs, strings.ReplaceAll(template, "@", text), strings.ReplaceAll(template, "@", strings.ToUpper(text)))
		}
		for index := len(urlScheme); index < len(text); index++ {
			inputs = append(inputs, "join "+text[:index]+"\r\n"+text[index:]+" tonight", text[:index]+" "+text[index:])
		}
		for _, input := range inputs {
			if actual, err := ParseInvite(input); err != nil || actual != expected {
				t.Errorf("ParseInvite(%.200q) = %v, %v; expected %v", input, actual, err, expected)
			}
		}
	}
}

func TestParseInviteDoesNotAppendFollowingNumberToPort(t *testing.T) {
	for _, expected := range listSampleInvites() {
		for _, suffix := range []string{" 2", "  3!", "\t4", " 1 2", "\u00a05", " 10", "\r\n2 slots left", "\n\n8:15 PM\nBo: ok"} {
			input := "join " + expected.String() + suffix
			if actual, err := ParseInvite(input); err != nil || actual != expected {
				t.Errorf("ParseInvite(%q) = %v, %v; expected %v", input, actual, err, expected)
			}
		}
	}
}

func TestParseInviteJoinsPortThatIsWrappedBeforeItsLastDigit(t *testing.T) {
	for _, expected := range listSampleInvites() {
		expected.GamePort = 25565
		input := strings.Replace(expected.String(), "25565", "2556\r\n5", 1) + "\r\nsee you"
		if actual, err := ParseInvite(input); err != nil || actual != expected {
			t.Errorf("ParseInvite(%q) = %v, %v; expected %v", input, actual, err, expected)
		}
	}
}

func TestParseInviteErrorIgnoresFollowingText(t *testing.T) {
	server := ServerURL{Host: "play.example", Port: 3478}.String()
	for suffix, expected := range map[string]string{
		"": "only a server's URL", "/K7QD-4M": "a code has 8 characters, not 6", "/direct": "dedicated server", "/K7QD-4MZX?tls=99999": "not a port",
	} {
		if invite, err := ParseInvite("join " + server + suffix + " tonight"); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%q: got %v, %v; expected an error with %q", suffix, invite, err, expected)
		}
	}
}

func FuzzParseInvite(f *testing.F) {
	for _, invite := range listSampleInvites() {
		f.Add("join " + invite.String() + ", please")
	}
	f.Fuzz(func(t *testing.T, text string) {
		invite, err := ParseInvite(text)
		if err != nil {
			return
		}
		if again, err := ParseInvite(invite.String()); err != nil || again != invite {
			t.Fatalf("%q parsed as %v, and that as %v, %v", text, invite, again, err)
		}
	})
}

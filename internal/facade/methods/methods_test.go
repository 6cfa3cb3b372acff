package methods_test

import (
	"bytes"
	"os"
	"os/exec"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/facade"
	"github.com/punchthrough-net/punchthrough/internal/facade/methods"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
	"github.com/punchthrough-net/punchthrough/pkg/punchtest"
)

type object = methods.Object

// A player calls methods on one endpoint or client, on a machine of its own.
type player struct {
	t *testing.T
	*methods.Dispatcher
	root any
}

func openPlayer(t *testing.T, w *punchtest.World, openMethod string) *player {
	machine := w.Site().Host()
	p := &player{t: t, Dispatcher: &methods.Dispatcher{Table: methods.NewTable(), Configure: func(_ string, config *punch.Config) error {
		config.Network = machine
		return nil
	}}}
	p.root = p.callMethod(openMethod, object{"server_url": w.Server.URL, "game": "test"})
	return p
}

func (p *player) closeAll() {
	p.Registry.CloseAll()
	p.callMethod("finish", object{"timeout_ms": 60000})
}

func (p *player) callMethod(name string, params object) any {
	p.t.Helper()
	result, err := p.Call(name, params)
	if err != nil {
		p.t.Fatalf("%s: %v", name, err)
	}
	return result
}

// waitForEvent discards events up to the first of type kind, and returns that.
func (p *player) waitForEvent(kind string) object {
	p.t.Helper()
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		for _, event := range p.callMethod("poll", object{"handle": p.root, "count": 1}).([]any) {
			if event := event.(object); event["type"] == kind {
				return event
			}
		}
	}
	p.t.Fatalf("no %s event within a minute", kind)
	return nil
}

func expectFields(t *testing.T, actual any, expected object) {
	t.Helper()
	for key, value := range expected {
		if field := actual.(object)[key]; !reflect.DeepEqual(field, value) {
			t.Errorf("%s is %#v; expected %#v", key, field, value)
		}
	}
}

func TestSessionIsListedJoinedAndHandedOverByName(t *testing.T) {
	punchtest.Run(t, func(t *testing.T, w *punchtest.World) {
		host, guest := openPlayer(t, w, "client_open"), openPlayer(t, w, "client_open")
		defer host.closeAll()
		defer guest.closeAll()
		hosted := host.callMethod("session_host", object{
			"handle": host.root, "name": "Arena", "is_public": true, "max_players": 4.0, "properties": object{"map": "dust"},
			"teams": []any{object{"name": "red"}}, "on_host_loss": " Migrate",
		})
		code := host.waitForEvent("joined")["code"]
		search := guest.callMethod("search", object{"handle": guest.root, "filters": []any{"map = dust"}, "order": "name"})
		expectFields(t, guest.waitForEvent("found"), object{"source": search, "total": int64(1)})
		expectFields(t, guest.callMethod("search_listings", object{"handle": search}).([]any)[0],
			object{"code": code, "name": "Arena", "max_players": 4, "phase": "lobby", "properties": object{"map": "dust"}})

		joined := guest.callMethod("session_join", object{"handle": guest.root, "code": code, "player_name": "Bo"})
		guestID := guest.waitForEvent("joined")["member"]
		guest.callMethod("session_send_to_host", object{"handle": joined, "data": "AAH/"})
		expectFields(t, host.waitForEvent("message"), object{"data": []byte{0, 1, 255}, "member": guestID, "to_host": true, "channel": uint32(punch.Reliable)})
		guest.callMethod("session_set_ready", object{"handle": joined, "ready": true})
		expectFields(t, guest.waitForEvent("member_changed")["info"], object{"id": guestID, "name": "Bo", "ready": true})

		host.callMethod("session_publish_state", object{"handle": hosted, "data": []byte("state")})
		host.callMethod("session_hand_over", object{"handle": hosted, "member": guestID})
		expectFields(t, guest.waitForEvent("host_changed"), object{"member": guestID, "data": []byte("state")})
		guest.callMethod("session_end", object{"handle": joined})
		expectFields(t, host.waitForEvent("ended")["error"], object{"code": int32(-65), "name": "ended"})
		if _, err := host.Call("session_info", object{"handle": hosted}); facade.CodeOf(err).String() != "handle" {
			t.Errorf("session_info after the end returned %v; expected a stale handle", err)
		}
	})
}

func TestSessionIsFoundByPingJoinedByInviteAndTransferredByName(t *testing.T) {
	punchtest.Run(t, func(t *testing.T, w *punchtest.World) {
		host, guest := openPlayer(t, w, "client_open"), openPlayer(t, w, "client_open")
		defer host.closeAll()
		defer guest.closeAll()
		hosted := host.callMethod("session_host", object{"handle": host.root, "is_public": true, "hang_timeout_ms": 5000})
		joinedEvent := host.waitForEvent("joined")
		guest.callMethod("search", object{"handle": guest.root, "max_ping_ms": 10})
		expectFields(t, guest.waitForEvent("found"), object{"total": int64(0)})
		search := guest.callMethod("search", object{"handle": guest.root, "order": "ping"})
		guest.waitForEvent("found")
		if ping := guest.callMethod("search_listings", object{"handle": search}).([]any)[0].(object)["ping_ms"].(int64); ping < 50 || ping > 100 {
			t.Errorf("ping_ms is %d; expected 50 to 100", ping)
		}

		pasted := "join " + host.callMethod("session_invite", object{"handle": hosted}).(string) + " now"
		expectFields(t, guest.callMethod("session_invite_parse", object{"text": pasted}), object{"server_url": w.Server.URL, "code": joinedEvent["code"]})
		joined := guest.callMethod("session_join", object{"handle": guest.root, "code": pasted})
		guestID := guest.waitForEvent("joined")["member"]
		expectFields(t, guest.waitForEvent("host_changed"), object{"member": joinedEvent["member"]})
		expectFields(t, guest.waitForEvent("host_changed"), object{"member": guestID}) // the host has not polled
		expectFields(t, guest.callMethod("session_info", object{"handle": joined}), object{"owner": joinedEvent["member"]})
		host.callMethod("session_transfer_ownership", object{"handle": hosted, "member": guestID})
		expectFields(t, guest.waitForEvent("owner_changed"), object{"member": guestID})
	})
}

func TestPollSplitsLargeMessagesAndLosesNone(t *testing.T) {
	punchtest.Run(t, func(t *testing.T, w *punchtest.World) {
		host, guest := openPlayer(t, w, "endpoint_open"), openPlayer(t, w, "endpoint_open")
		defer host.closeAll()
		defer guest.closeAll()
		host.callMethod("host", object{"handle": host.root})
		connection := guest.callMethod("join", object{"handle": guest.root, "code": host.waitForEvent("hosting")["code"]})
		guest.waitForEvent("connected")
		first, second := bytes.Repeat([]byte{1}, 600_000), bytes.Repeat([]byte{2}, 600_000)
		guest.callMethod("send_many", object{"messages": []any{object{"via": connection, "data": first}, object{"via": connection, "data": second}}})
		time.Sleep(20 * time.Second)
		host.waitForEvent("connected")
		for _, expected := range [][]byte{first, second} {
			events := host.callMethod("poll", object{"handle": host.root}).([]any)
			if actual, _ := events[0].(object)["data"].([]byte); !bytes.Equal(actual, expected) {
				t.Fatalf("the poll's first event has %d bytes; expected message %d", len(actual), expected[0])
			}
		}
	})
}

func TestInvalidParameterIsNamedAndHasNoEffect(t *testing.T) {
	dispatcher := &methods.Dispatcher{Table: methods.NewTable()}
	for _, test := range []struct {
		method   string
		params   object
		expected string
	}{
		{"hots", nil, `unknown method "hots"`},
		{"close", nil, "handle is missing"},
		{"close", object{"handle": 1.5}, "handle is 1.5; expected an integer"},
		{"close", object{"handle": -1.0}, "handle is -1; expected an integer from 0"},
		{"close", object{"handle": 1.0, "raeson": ""}, `no parameter "raeson"`},
		{"client_open", object{"server_url": "lan", "port": 70000.0}, "port is 70000"},
		{"client_open", object{"server_url": "lan", "relay_only": "yes"}, "relay_only is a string; expected true or false"},
		{"session_host", object{"handle": 1.0, "properties": object{"skill": 3.0}}, `properties["skill"] is 3; expected a string`},
		{"session_host", object{"handle": 1.0, "teams": []any{object{"size": 3.0}}}, "teams[0]: "},
		{"session_host", object{"handle": 1.0, "on_host_loss": "stop"}, `on_host_loss is "stop"`},
		{"session_set_ready", object{"handle": 1.0}, "ready is missing"},
		{"send", object{"handle": 1.0, "data": "not base64"}, "data: illegal base64"},
	} {
		_, err := dispatcher.Call(test.method, test.params)
		if err == nil || facade.CodeOf(err).String() != "invalid" || !strings.Contains(err.Error(), test.expected) {
			t.Errorf("%s %v returned %v; expected an invalid argument with %q", test.method, test.params, err, test.expected)
		}
	}
	if _, err := facade.Find[facade.Source](&dispatcher.Registry, 1); err == nil {
		t.Error("an invalid call opened a handle")
	}
}

func TestWebAssemblyBuildImportsNoTunnel(t *testing.T) {
	command := exec.Command("go", "list", "-deps", ".")
	command.Env = append(os.Environ(), "GOOS=js", "GOARCH=wasm")
	output, err := command.Output()
	if err != nil {
		t.Fatal(err)
	}
	if !bytes.Contains(output, []byte("pkg/session\n")) || bytes.Contains(output, []byte("/tunnel")) {
		t.Errorf("expected pkg/session and no tunnel among the dependencies:\n%s", output)
	}
}

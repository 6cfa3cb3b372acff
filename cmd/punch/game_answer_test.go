package main

import (
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/punchthrough-net/punchthrough/internal/testing/testenv"
)

func TestGameAnswersNameAGameOrItsPorts(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	tcpPort, freePort := fmt.Sprint(listener.Addr().(*net.TCPAddr).Port), fmt.Sprint(testenv.Address(t).Port())
	for answer, expected := range map[string]string{
		" Don't Starve Together.": "dont-starve-together",
		freePort:                  "--udp=" + freePort,
		tcpPort:                   "--tcp=" + tcpPort,
		"TCP port 25565":          "--tcp=25565",
		"25565/tcp":               "--tcp=25565",
		"udp 2456 - 2457, tcp 80": "--udp=2456-2457 --tcp=80",
		"7 (UDP) and 8 (TCP)":     "--udp=7 --tcp=8",
		"tcp/udp 3979":            "--tcp=3979 --udp=3979",
		"udp 192.168.1.5:5920":    "--udp=192.168.1.5:5920",
		"":                        "", "tcp": "", "0": "", "70000": "", "pong": "",
	} {
		args, err := parseGameAnswer(answer)
		if got := strings.Join(args, " "); got != expected || (err != nil) != (expected == "") {
			t.Errorf("%q gave %q (%v); expected %q", answer, got, err, expected)
		}
	}
}

func FuzzParseGameAnswer(f *testing.F) {
	f.Add("udp 2456 - 2457, tcp 80")
	f.Fuzz(func(t *testing.T, answer string) {
		if strings.Contains(answer, ":") {
			t.Skip("a host name would be resolved")
		}
		if args, err := parseGameAnswer(answer); err == nil && args.getInvitePort() == 0 {
			t.Fatalf("%q gave %q, which has no port", answer, args)
		}
	})
}

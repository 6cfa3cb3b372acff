package redis

import (
	"fmt"
	"net/url"
	"strings"
	"testing"
)

func TestURLs(t *testing.T) {
	for text, expected := range map[string]string{
		"REDIS://:hunter2@192.0.2.1/3":                              "192.0.2.1 <nil>",
		"unix:///run/redis.sock":                                    "/run/redis.sock <nil>",
		"rediss://192.0.2.1:1?cluster=true&addr=192.0.2.2:1":        "192.0.2.1:1 <nil>",
		"redis://192.0.2.1:1?master_name=main&password=hunter2":     "192.0.2.1:1 <nil>",
		`"redis://192.0.2.1"`:                                       "192.0.2.1 <nil>",
		"redis://:hunter2@:6379":                                    "no host",
		"192.0.2.1:6379":                                            "redis://",
		"http://192.0.2.1":                                          "must begin with redis://",
		"redis://192.0.2.1?ca_file=ca.pem":                          "rediss://",
		"redis://192.0.2.1?cluster=maybe":                           "true or false",
		"redis://192.0.2.1?cluster=1&master_name=main":              "both",
		"redis://192.0.2.1?colour=red":                              "unexpected option: colour",
		"redis://:1/hunter2@192.0.2.1":                              "percent-encode",
		"redis://:hunter2#@192.0.2.1":                               "percent-encode",
		"redis://192.0.2.1?master_name=main&password=first&hunter2": "percent-encoding",
	} {
		var address string
		target, err := parseURL(" " + text + "\r\n")
		if err == nil {
			address = target.address
		}
		if actual := fmt.Sprint(address, " ", err); !strings.Contains(actual, expected) || strings.Contains(actual, "hunter2") {
			t.Errorf("%q: %s, expected %q", text, actual, expected)
		}
	}
}

// However a password is mistyped, no part of it is shown.
func FuzzURL(f *testing.F) {
	for _, seed := range []string{"", "/", "?a=", "#", "@", "%", "&", "rediss://h?cluster=true&ca_file=x"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		const secret = "8675309"
		shown := func(url string) string {
			target, err := parseURL(url)
			if err != nil {
				return err.Error()
			}
			if target.caFile != "" && target.tls == nil {
				t.Errorf("%q has a CA without TLS", url)
			}
			return target.address
		}
		shown(text)
		if strings.Contains(text, secret) {
			return
		}
		password := secret + text + secret
		for _, url := range []string{"redis://:" + password + "@192.0.2.1", "redis://192.0.2.1?master_name=m&password=" + password} {
			if actual := shown(url); strings.Contains(actual, secret) {
				t.Errorf("%q shows %q", url, actual)
			}
		}
		if _, err := parseURL("redis://" + url.UserPassword("", password).String() + "@192.0.2.1"); err != nil {
			t.Errorf("%q, encoded: %v", password, err)
		}
	})
}

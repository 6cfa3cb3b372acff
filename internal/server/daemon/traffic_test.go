package daemon

import (
	"testing"

	"github.com/punchthrough-net/punchthrough/internal/server/quota"
)

func TestBytes(t *testing.T) {
	for text, expected := range map[string]Bytes{"0": 0, "100GB": 100e9, "1.5 tb": 1.5e12, "2GiB": 2 << 30, "500M": 500e6, "0.1B": 1} {
		if actual := Bytes(-1); actual.UnmarshalText([]byte(" "+text+"\r\n")) != nil || actual != expected {
			t.Errorf("%q: got %d, expected %d", text, actual, expected)
		}
	}
	for _, text := range []string{"", "100", "-1GB", "GB", "1.2.3GB", "1Mbit", "NaN"} {
		expectError(t, new(Bytes).UnmarshalText([]byte(text)), "not a size")
	}
	for _, text := range []string{"10Mb", "1 Gb\n", "8Kib", "500kb/s", "10Mbps"} {
		expectError(t, new(Bytes).UnmarshalText([]byte(text)), "bytes")
	}
	expectError(t, new(Bytes).UnmarshalText([]byte("9999PB")), "0 for no limit")
}

func TestBudgetWarnsWhenLowOrSpent(t *testing.T) {
	for left, expected := range map[int64]string{21: "", 20: "budget_low", 0: "budget_spent"} {
		var actual string
		for _, warning := range checkQuotaBalance(quota.Balance{Allowance: 100, Left: left}) {
			actual += warning.Kind
		}
		if actual != expected {
			t.Errorf("with %d%% left: %q", left, actual)
		}
	}
}

func FuzzBytes(f *testing.F) {
	f.Add("1.5 TiB")
	f.Fuzz(func(t *testing.T, text string) {
		if b := Bytes(0); b.UnmarshalText([]byte(text)) == nil && (b < 0 || b > maxBytes) {
			t.Errorf("%q is %d", text, b)
		}
	})
}

func TestPorts(t *testing.T) {
	if actual := (Ports{}); actual.UnmarshalText([]byte(" 5000 - 5100\n")) != nil || actual != (Ports{5000, 5100}) {
		t.Errorf("got %v", actual)
	}
	for _, text := range []string{"", "5000", "2-1", "0-5", "1-65536"} {
		expectError(t, new(Ports).UnmarshalText([]byte(text)), "not a range")
	}
}

package serverkey

import (
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

func TestTicketIsBoundToSubjectSeedAndTTL(t *testing.T) {
	now, keys, code := time.Now(), Seed{1}.Keys(), wire.Code{1}
	ticket := keys.IssueTicket(now, code, "owner")
	for name, test := range map[string]struct {
		keys     *Keys
		age      time.Duration
		subject  string
		expected bool
	}{
		"same keys":       {keys, TicketTTL - time.Second, "owner", true},
		"renewed keys":    {newKeys(Seed{1}.IssueWorkingKey(keys, now)), 0, "owner", true},
		"unrelated keys":  {newKeys(Seed{1}.IssueWorkingKey(nil, now)), 0, "owner", false},
		"another subject": {keys, 0, "other", false},
		"expired":         {keys, TicketTTL, "owner", false},
	} {
		if actual, isValid := test.keys.VerifyTicket(now.Add(test.age), ticket, test.subject); isValid != test.expected || actual != code {
			t.Errorf("%s: VerifyTicket returned %v, %t; expected %v, %t", name, actual, isValid, code, test.expected)
		}
	}
}

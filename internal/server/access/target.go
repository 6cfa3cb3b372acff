package access

import (
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	"github.com/punchthrough-net/punchthrough/internal/protocol/lobby"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// A Target identifies the players that a ban applies to: "subject:SUBJECT", "key:KEY" or
// "address:ADDRESS".
type Target string

// A Player has each identity that a ban can name. Subject is empty without a token.
type Player struct {
	Key     wire.Key
	Subject string
	Addr    netip.Addr
}

// SubjectTarget returns the target for the player whose token has subject.
func SubjectTarget(subject string) Target { return Target("subject:" + subject) }

// KeyTarget returns the target for the player whose public key is key.
func KeyTarget(key wire.Key) Target { return Target("key:" + wire.FormatKey(key)) }

// AddressTarget returns the target for all players at addr. For IPv6 it covers the /64, since one
// subscriber controls a whole /64.
func AddressTarget(addr netip.Addr) Target {
	addr = addr.Unmap()
	if addr.Is6() {
		addr = netip.PrefixFrom(addr, 64).Masked().Addr()
	}
	return Target("address:" + addr.String())
}

// ShellWord returns t quoted for a shell command. Players may choose their subjects, and a shell
// would execute $(…) between double quotes.
func (t Target) ShellWord() string {
	quoted := strconv.Quote(string(t))
	if !strings.ContainsAny(quoted, "$`!\\") {
		return quoted
	}
	return "$'" + strings.ReplaceAll(quoted[1:len(quoted)-1], "'", `\x27`) + "'"
}

// ParseTarget parses text, ignoring white space and the case of its kind. The kind is required,
// since a ban of the wrong kind would match nobody and report no error.
func ParseTarget(text string) (Target, error) {
	kind, value, _ := strings.Cut(text, ":")
	value = strings.TrimSpace(value)
	switch strings.ToLower(strings.TrimSpace(kind)) {
	case "subject":
		return SubjectTarget(value), checkSubject(value)
	case "key":
		key, err := wire.ParseKey(value)
		return KeyTarget(key), err
	case "address":
		addr, err := netip.ParseAddr(strings.Trim(value, "[]"))
		if err != nil {
			return "", fmt.Errorf("%.64q is not one IP address, without a port or prefix length", value)
		}
		return AddressTarget(addr), nil
	}
	return "", fmt.Errorf("%.100q does not start with subject:, key: or address:, as the show command prints them", text)
}

func checkSubject(subject string) error {
	if subject == "" || subject != strings.TrimSpace(subject) {
		return errors.New("the subject is empty, or starts or ends with a space")
	}
	if status := lobby.CheckText("the subject", subject, lobby.MaxSubject); status != lobby.Allowed {
		return errors.New(status.Detail)
	}
	return nil
}

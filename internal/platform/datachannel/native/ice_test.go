package native

import (
	"net/netip"
	"testing"

	"github.com/pion/stun/v4"

	"github.com/punchthrough-net/punchthrough/internal/platform/datachannel"
)

var checkSource = netip.MustParseAddrPort("198.51.100.6:4000")

func newParameters() (p datachannel.Parameters) {
	p.Ufrag, p.Password = NewCredentials()
	return p
}

func TestCheckIsAnsweredOnlyWithRecipientsPassword(t *testing.T) {
	sender, recipient := newParameters(), newParameters()
	check, ok := ParseCheck(BuildCheck(sender, recipient))
	if !ok || check.LocalUfrag != recipient.Ufrag || check.RemoteUfrag != sender.Ufrag || sender.Validate() != nil {
		t.Fatalf("ParseCheck returned %+v, %v", check, ok)
	}
	if _, ok := check.BuildResponse(sender.Password, checkSource); ok {
		t.Error("the wrong password was accepted")
	}
	response, _ := check.BuildResponse(recipient.Password, checkSource)
	message := &stun.Message{Raw: response}
	var mapped stun.XORMappedAddress
	if message.Decode() != nil || mapped.GetFrom(message) != nil || mapped.String() != checkSource.String() {
		t.Errorf("the response is %v, with address %v", message, mapped)
	}
}

func FuzzParseCheck(f *testing.F) {
	f.Add(BuildCheck(newParameters(), newParameters()))
	f.Add(stun.MustBuild(stun.TransactionID, stun.BindingRequest).Raw)
	_, password := NewCredentials()
	f.Fuzz(func(t *testing.T, packet []byte) {
		if check, ok := ParseCheck(packet); ok {
			if _, ok := check.BuildResponse(password, checkSource); ok {
				t.Error("a check without the password was answered")
			}
		}
	})
}

package wire

import "testing"

func FuzzDedicatedAddress(f *testing.F) {
	f.Add(DedicatedAddress{"2001:db8::1", 7777, Key{1}}.String())
	f.Add(" <PUNCH://Play.Test/" + FormatKey(Key{2}) + "/DIRECT/>.\r\n")
	f.Fuzz(func(t *testing.T, text string) {
		if address, err := ParseDedicatedAddress(text); err == nil {
			if again, err := ParseDedicatedAddress(address.String()); err != nil || again != address {
				t.Errorf("%q is %+v, and then %+v, %v", text, address, again, err)
			}
		}
	})
}

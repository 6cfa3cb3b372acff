package tunnel

import "testing"

func TestLoopbackPortKeepsItsNumberUnlessAnotherSocketTakesIt(t *testing.T) {
	var port loopbackPort
	defer port.closeSockets()
	ports := []Port{{UDP, 7777}}
	bindSockets := func() *LocalPorts {
		local, _, err := port.bindSockets(ports)
		if err != nil {
			t.Fatal(err)
		}
		return local
	}
	local := bindSockets()
	address := local.early.address
	port.reserveNumber(local)
	if other, err := ListenAt(address); err == nil {
		other.Close()
		t.Errorf("%v is free between two connections", address)
	}
	if next := bindSockets().early.address; next != address {
		t.Errorf("the second address is %v; expected %v", next, address)
	}
	port.closeSockets()
	if other, err := ListenAt(address); err == nil { // otherwise another program has taken it
		defer other.Close()
	}
	if next := bindSockets().early.address; next == address {
		t.Errorf("the address is still %v, which another socket has", next)
	}
}

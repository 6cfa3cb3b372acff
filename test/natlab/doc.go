// Package natlab puts the real binaries behind the kernel's own NATs.
//
//	machine ─ eth0 ┐                               ┌ wan ─ router ─ machine
//	machine ─ eth0 ┴ lan ─ router ─ wan ─── core ──┴ wan ─ router ─ server
//
// Every machine and router is a network namespace. A site's outermost wan is a TUN device. The core
// that connects those is a delay queue in the test process. It routes only between the lab's sites, so
// no packet can leave the lab.
//
// The namespaces are anonymous. Only the test's file descriptors and programs hold them, and the
// programs exit with the test, so runs cannot collide and a killed run leaves no namespace.
//
// The tests need Linux, root, iproute2, nftables and conntrack, and some need
// microsocks, tinyproxy or tayga:
//
//	go test -tags lab -count=1 -v ./test/natlab
package natlab

// Package soak runs the whole product under injected faults in the kernel lab: two
// rendezvousd nodes, Redis, two relayd, groups of session players and a TCP
// tunnel, under player churn, planned handovers, process kills, CPU starvation,
// partitions, packet loss, degraded paths and network changes.
//
// It fails on a crash or a race report, on a violation of the delivery rules
// in docs/sessions.md, on a game that does not recover, on a tunnel that breaks or
// alters its stream, and on growth in the heap, goroutines or file descriptors of a
// process that was never restarted.
//
// It has the requirements of package natlab, and also needs redis-server:
//
//	make soak SOAK=30m              # 312 players, or PLAYERS
//	make soak TESTFLAGS=-race       # 208 players; the daemons also use the race detector
//	go test -tags lab ./test/soak   # 39 players, and each fault at least once
//
// SEED determines the faults and the players' choices. The test uses real time,
// so the same seed does not repeat a run exactly.
package soak

// Package membership keeps a player in its sessions. A [Client] routes the server's
// messages and the time to one [Member] for each session, whose parts have one job each:
//
//	handleBinding   joins, and resumes after a new link to the server
//	commandQueue    numbers, defers and resends changes to the lobby
//	linkTable       dials and accepts the links to other members
//	healthReporter  tells the server which peers are unresponsive
//	outageDetector  decides when this member is offline
//	sessionClock    follows the server's clock
//
// A Member drives a [replication.Replicator], and reports to an [Observer].
//
// The package does no I/O and starts no goroutine: it is given a [Transport]. The
// caller serializes all calls, and every callback runs within one of them.
package membership

// Package compatibility tests the current programs against those of the last
// release, which it builds from the git history: stored data must open, and
// clients and servers of both versions must work together.
//
// The tests use only documented commands and API, on loopback.
package compatibility

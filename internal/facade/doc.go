// Package facade is the SDK as other languages see it: handles identify the SDK's objects, one polled event
// stream replaces its channels and blocking calls, and every error has a code. cmd/libpunch/punch.h documents the
// behaviour.
//
// The C library converts C types to this package's. The sidecar and the WebAssembly build reach it through package
// methods. Tunnels are in a package of their own, so that a program without them does not link them.
package facade

// Package browser is the [socket.Network] of a WebAssembly build in a browser. Its streams are WebSockets,
// and its UDP reaches each server or relay over an unordered, unreliable WebRTC data channel.
//
// JavaScript runs on one thread, and a Go callback must not block it. So every callback here only
// queues its event for a goroutine.
package browser

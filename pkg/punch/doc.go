// Package punch connects players who are behind NATs, by a short code.
//
// [Open] an [Endpoint] with the URL that rendezvousd prints. One player calls
// [Endpoint.Host] and shares the code; the others [Endpoint.Dial] it. Each gets
// a [Conn] that is encrypted end to end and carries messages on reliable and
// unreliable channels.
//
// A connection belongs to two keys, not to an address. It starts on the first
// path that answers, moves to a direct one as soon as a punch succeeds, and
// falls back to a relay or follows a player to another network without the game
// doing anything. Keep-alives and retransmission run in the background, so a game
// may stop reading while it loads a scene.
//
// # Dedicated servers
//
// A machine with a public address needs no rendezvous server. Open its endpoint
// with [NoServer] and call [Endpoint.Listen]; players Dial its [Listener.Address].
//
// # Frame loops
//
// These blocking calls take a context, and each has a variant that never blocks:
//
//	Endpoint.Host     Endpoint.StartHost
//	Endpoint.Listen   Endpoint.StartListen
//	Endpoint.Dial     Endpoint.StartDial
//	Listener.Accept   Listener.Poll
//	Conn.Send         Conn.TrySend
//	Conn.Receive      Conn.Poll
//
// # Buffers and goroutines
//
// Sending copies the message. A received [Message] lends its Data until the
// next Receive or Poll on that connection, so one goroutine should do a
// connection's receiving. Everything else may be called from any goroutine.
// Sending and receiving allocate nothing in the steady state.
package punch

// Package dedicated implements both ends of a connection to a dedicated server,
// which has a public address and needs no rendezvous server.
//
// A client handshakes with the server by UDP or TCP, and sends an admission request
// (wire.AdmissionRequest) as its first reliable message. The server's first is its decision
// (wire.Status). After that the link carries the application's messages.
//
// Everything runs on an endpoint, and needs its lock unless a comment says otherwise.
package dedicated

//go:build js

// Wasm is the WebAssembly program of the npm package. It moves calls, events and payloads between
// JavaScript and package facade, and has no logic of its own. src/program.ts is the other side.
package main

import (
	"os"
	"syscall/js"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/facade"
	"github.com/punchthrough-net/punchthrough/internal/facade/methods"
)

// A bridge exports its methods to JavaScript. None of them waits.
type bridge struct {
	dispatcher *methods.Dispatcher
	sessions   liveSessions
	// payload is reused by each send.
	payload []byte
	// header and encodedEvent hold the event that was read last.
	header       eventHeader
	encodedEvent methods.Object
}

// theBridge is a global because a WebAssembly export cannot be a method.
var theBridge = &bridge{dispatcher: newDispatcher(), sessions: liveSessions{}}

// main adds its functions to the global object that os.Args[1] names.
func main() {
	b, port := theBridge, js.Global().Get(os.Args[1])
	port.Set("call", js.FuncOf(b.callMethod))
	port.Set("send", js.FuncOf(b.sendMessage))
	port.Set("batch", js.FuncOf(b.runBatch))
	port.Set("getEvent", js.FuncOf(b.getEvent))
	port.Set("sendFile", js.FuncOf(b.sendFile))
	port.Set("acceptFile", js.FuncOf(b.acceptFile))
	port.Set("finish", js.FuncOf(b.finishCloses))
	port.Set("leaveNow", js.FuncOf(func(js.Value, []js.Value) any {
		b.sessions.leaveNow()
		return nil
	}))
	if err := warmUpOpen(); err != nil {
		panic(err) // it depends on no external input
	}
	select {}
}

// callMethod takes a method's name and parameters, and returns {result} or {error}.
func (b *bridge) callMethod(_ js.Value, args []js.Value) any {
	result, err := b.dispatcher.Call(args[0].String(), importValue(args[1]).(methods.Object))
	if err != nil {
		return encodeFailure(err)
	}
	return exportValue(methods.Object{"result": result})
}

// encodeFailure returns {error} for err, or null if err is nil.
func encodeFailure(err error) any {
	if err == nil {
		return nil
	}
	return exportValue(methods.Object{"error": methods.EncodeError(err)})
}

// sendMessage takes a handle, a Uint8Array, its length, a channel, a route, and the route's member or team. It
// returns null or {error}.
func (b *bridge) sendMessage(_ js.Value, args []js.Value) any {
	length := args[2].Int()
	b.payload = append(b.payload[:0], make([]byte, length)...)
	js.CopyBytesToGo(b.payload, args[1])
	message := facade.Message{Via: facade.Handle(args[0].Int()), Data: b.payload, Channel: uint32(args[3].Int()), To: facade.Route(args[4].Int())}
	switch message.To {
	case facade.ToMember:
		message.Member = uint32(args[5].Int())
	case facade.ToTeam:
		message.Team = args[5].String()
	}
	return encodeFailure(facade.SendOne[facade.Sender](&b.dispatcher.Registry, message))
}

// runBatch takes the handle of an endpoint or a session, and a function that does not throw. What that function sends
// leaves when it returns. runBatch returns null or {error}.
func (b *bridge) runBatch(_ js.Value, args []js.Value) any {
	source, err := facade.Find[facade.Source](&b.dispatcher.Registry, facade.Handle(args[0].Int()))
	queue := func() { args[1].Invoke() }
	switch source := source.(type) {
	case *facade.Endpoint:
		source.SDK.Batch(queue)
	case *facade.Session:
		source.SDK.Batch(queue)
	}
	return encodeFailure(err)
}

// finishCloses takes a timeout in milliseconds and a function, which it calls with null or {error} once every close is done.
func (b *bridge) finishCloses(_ js.Value, args []js.Value) any {
	timeout, onDone := time.Duration(args[0].Int())*time.Millisecond, args[1]
	go func() { onDone.Invoke(encodeFailure(b.dispatcher.Registry.Finish(timeout, time.Sleep))) }()
	return nil
}

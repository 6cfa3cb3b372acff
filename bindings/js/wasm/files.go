//go:build js

package main

import (
	"errors"
	"io"
	"syscall/js"

	"github.com/punchthrough-net/punchthrough/internal/facade"
	"github.com/punchthrough-net/punchthrough/internal/facade/methods"
	"github.com/punchthrough-net/punchthrough/pkg/session"
)

// The facade's transfers use paths, which a page does not have. These use JavaScript's values, so that a file is never
// whole in linear memory.

// sendFile takes a session's handle, a member or null for all, a name and a Blob. It returns {result} with the transfer's
// id, or {error}.
func (b *bridge) sendFile(_ js.Value, args []js.Value) any {
	s, err := b.dispatcher.Registry.FindSession(facade.Handle(args[0].Int()))
	if err != nil {
		return encodeFailure(err)
	}
	member, blob := args[1], args[3]
	file := session.File{Name: args[2].String(), Content: blobReader{blob}, Size: int64(blob.Get("size").Float())}
	var transfer session.TransferID
	if member.IsNull() {
		transfer, err = s.SendFileToAll(file)
	} else {
		transfer, err = s.SendFileTo(session.MemberID(member.Int()), file)
	}
	if err != nil {
		return encodeFailure(err)
	}
	return exportValue(methods.Object{"result": uint32(transfer)})
}

// acceptFile takes a session's handle, a transfer's id, and an array to which it appends the file's chunks. It returns
// null or {error}.
func (b *bridge) acceptFile(_ js.Value, args []js.Value) any {
	s, err := b.dispatcher.Registry.FindSession(facade.Handle(args[0].Int()))
	if err != nil {
		return encodeFailure(err)
	}
	return encodeFailure(s.AcceptFileInto(session.TransferID(args[1].Int()), chunkWriter{args[2]}))
}

// A blobReader is the [io.ReaderAt] of a Blob. It waits for the event loop, so a js.Func must not call it.
type blobReader struct{ blob js.Value }

func (r blobReader) ReadAt(buffer []byte, offset int64) (int, error) {
	outcomes := make(chan js.Value, 1)
	onSettled := js.FuncOf(func(_ js.Value, args []js.Value) any {
		outcomes <- args[0]
		return nil
	})
	defer onSettled.Release()
	r.blob.Call("slice", offset, offset+int64(len(buffer))).Call("arrayBuffer").Call("then", onSettled, onSettled)
	outcome := <-outcomes
	if outcome.Get("byteLength").IsUndefined() { // an exception, such as for a file that has changed on disk
		return 0, errors.New(outcome.Call("toString").String())
	}
	count := js.CopyBytesToGo(buffer, uint8ArrayClass.New(outcome))
	if count < len(buffer) {
		return count, io.EOF
	}
	return count, nil
}

// A chunkWriter appends each write to an array, as a Uint8Array.
type chunkWriter struct{ chunks js.Value }

func (w chunkWriter) Write(data []byte) (int, error) {
	w.chunks.Call("push", exportValue(data))
	return len(data), nil
}

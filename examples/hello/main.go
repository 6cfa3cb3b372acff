// Hello hosts a session, or with a code joins one, and the two exchange a message.
//
//	go run ./examples/hello URL
//	go run ./examples/hello URL CODE
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/punchthrough-net/punchthrough/pkg/punch"
)

func main() {
	if len(os.Args) < 2 {
		log.Fatal("usage: hello URL [CODE]")
	}
	ctx := context.Background()
	endpoint := must(punch.Open(os.Args[1], punch.Config{Game: "hello"}))
	defer endpoint.Close() // delivers what is still on its way

	var conn *punch.Conn
	if len(os.Args) > 2 {
		conn = must(endpoint.Dial(ctx, os.Args[2]))
	} else {
		listener := must(endpoint.Host(ctx))
		fmt.Println("join with", listener.Code())
		conn = must(listener.Accept(ctx))
	}
	_ = conn.Send(ctx, []byte("hello"), punch.Reliable) // if this fails, so will Receive
	fmt.Printf("the peer says %q\n", must(conn.Receive(ctx)).Data)
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

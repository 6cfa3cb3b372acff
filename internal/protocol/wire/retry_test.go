package wire

import (
	"bytes"
	"testing"
	"time"
)

func FuzzRetry(f *testing.F) {
	f.Add(Retry{Link: 7, Cookie: Cookie{1, 2}, Backoff: time.Second}.Append(nil))
	f.Add(Retry{Backoff: time.Minute, QueuePosition: 70_000}.Append(nil))
	f.Fuzz(func(t *testing.T, packet []byte) {
		retry, err := ParseRetry(packet)
		if err != nil {
			return
		}
		if again, err := ParseRetry(retry.Append(nil)); err != nil || again != retry || retry.Backoff > MaxRetryBackoff {
			t.Errorf("%+v came back as %+v, %v", retry, again, err)
		}
	})
}

func FuzzHelloWithCookie(f *testing.F) {
	hello := append(Header{TypeHello, 7}.Append(nil), make([]byte, ServerHelloSize-HeaderSize)...)
	f.Add(HelloWithCookie{Cookie{1, 2}, HelloPlaying, hello}.Append(nil))
	f.Add(HelloWithCookie{Hello: hello[:HeaderSize]}.Append(nil))
	f.Fuzz(func(t *testing.T, packet []byte) {
		request, err := ParseHelloWithCookie(packet)
		if err != nil {
			return
		}
		again, err := ParseHelloWithCookie(request.Append(nil))
		if err != nil || again.Cookie != request.Cookie || again.Flags != request.Flags || !bytes.Equal(again.Hello, request.Hello) || len(request.Hello) < RetrySize {
			t.Errorf("%+v came back as %+v, %v", request, again, err)
		}
	})
}

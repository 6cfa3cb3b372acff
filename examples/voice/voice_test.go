package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"math"
	"math/cmplx"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/testing/testnet"
	"github.com/punchthrough-net/punchthrough/pkg/natsim"
	"github.com/punchthrough-net/punchthrough/pkg/session"
)

const (
	loudness = 6000
	seconds  = 4
)

// Each pitch has whole cycles in a frame, so none shows in the measure of another.
var pitches = []float64{300, 500, 700, 1100}

func generateTone(pitch float64, rate int) []int16 {
	samples := make([]int16, seconds*rate)
	for i := range samples {
		samples[i] = int16(loudness * math.Sin(2*math.Pi*pitch*float64(i)/float64(rate)))
	}
	return samples
}

// measureTone returns how much of a tone is in sound: 1 for all of it at full loudness.
func measureTone(sound []int16, pitch float64) float64 {
	var sum complex128
	for i, sample := range sound {
		sum += cmplx.Rect(float64(sample), 2*math.Pi*pitch*float64(i)/sampleRate)
	}
	return 2 * cmplx.Abs(sum) / (loudness * seconds * sampleRate)
}

// simulateCall has each member send a tone, and returns what each received. The host leaves after hostStays.
func simulateCall(w *testnet.World, hostStays time.Duration) [][]int16 {
	w.StartServer()
	var (
		received = make([][]int16, len(pitches))
		members  sync.WaitGroup
		code     string
	)
	for i, nat := range []natsim.Kind{natsim.PortRestricted, natsim.FullCone, natsim.Sequential, natsim.Random} {
		o := sessionOptions(len(pitches))
		o.Endpoint.Network, o.HostChoice = w.Home(nat), session.BySeniority
		var s *session.Session
		var err error
		stays := time.Minute
		if i == 0 {
			s, err = session.Host(w.T.Context(), w.URL, o)
			stays = hostStays
		} else {
			s, err = session.Join(w.T.Context(), w.URL, code, o)
		}
		if err != nil {
			w.T.Fatal(err)
		}
		code = s.Code()
		members.Go(func() {
			defer s.Close()
			ctx, cancel := context.WithTimeout(w.T.Context(), stays)
			defer cancel()
			received[i], err = runCall(ctx, s, generateTone(pitches[i], sampleRate))
			if err != nil {
				w.T.Error(err)
			}
		})
	}
	members.Wait()
	return received
}

func expectOthersOnly(t *testing.T, received [][]int16, pitches []float64, least float64) {
	t.Helper()
	for listener, sound := range received {
		if length := len(sound) / sampleRate; length > 2*seconds {
			t.Errorf("member %d stayed for %d s", listener, length)
		}
		for speaker, pitch := range pitches {
			got := measureTone(sound, pitch)
			if speaker == listener && got > 0.001 || speaker != listener && (got < least || got > 1.001) {
				t.Errorf("member %d heard %.1f%% of member %d", listener, 100*got, speaker)
			}
		}
	}
}

func TestMixExcludesListenersOwnVoice(t *testing.T) {
	testnet.Run(t, 1, func(w *testnet.World) { expectOthersOnly(w.T, simulateCall(w, time.Minute), pitches, 0.98) })
}

func TestCallContinuesAfterHostLeaves(t *testing.T) {
	testnet.Run(t, 1, func(w *testnet.World) { expectOthersOnly(w.T, simulateCall(w, 2*time.Second)[1:], pitches[1:], 0.9) })
}

func TestLoudVoicesClipAndDoNotWrap(t *testing.T) {
	voices := mixer{}
	voices.addFrame(1, frame{30000, -30000})
	voices.addFrame(2, frame{30000, -30000})
	for range playoutDelay {
		voices.mixNextFrame()
	}
	if got, _ := voices.mixNextFrame().excludeVoice(3); got != (frame{math.MaxInt16, math.MinInt16}) {
		t.Errorf("got %v", got[:2])
	}
}

// wavFile has an odd-sized chunk to skip, and no true sizes.
func wavFile(f format, samples []int16) []byte {
	file, _ := binary.Append([]byte("RIFF\xff\xff\xff\xffWAVELIST\x01\x00\x00\x00x\x00fmt \x10\x00\x00\x00"), binary.LittleEndian, f)
	file, _ = binary.Append(append(file, "data\xff\xff\xff\xff"...), binary.LittleEndian, samples)
	return file
}

func TestReadsOtherRatesAndStereo(t *testing.T) {
	for _, rate := range []int{8000, 16000, 44100, 48000} {
		var stereo []int16
		for _, sample := range generateTone(300, rate) {
			stereo = append(stereo, 2*sample, 0)
		}
		sound, err := readWAV(bytes.NewReader(wavFile(format{Tag: tagPCM, Channels: 2, Rate: uint32(rate), BitDepth: 16}, stereo)))
		if got := measureTone(sound, 300); err != nil || len(sound) != seconds*sampleRate || math.Abs(got-1) > 0.01 {
			t.Errorf("at %d Hz: %d samples with %.3f of the tone, %v", rate, len(sound), got, err)
		}
	}
}

func TestRefusesOtherFiles(t *testing.T) {
	for expected, file := range map[string][]byte{
		"not a WAV file":      []byte("ID3 and then some music"),
		"not 16-bit PCM":      wavFile(format{Tag: tagPCM, Channels: 1, Rate: 8000, BitDepth: 24}, nil),
		"limit of 10 minutes": wavFile(format{Tag: tagPCM, Channels: 1, Rate: 1, BitDepth: 16}, make([]int16, 601)),
	} {
		if _, err := readWAV(bytes.NewReader(file)); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("got %v, expected %q", err, expected)
		}
	}
}

func FuzzWAV(f *testing.F) {
	f.Add(wavFile(format{Tag: tagPCM, Channels: 1, Rate: sampleRate, BitDepth: 16}, []int16{1, -2, 3}))
	f.Fuzz(func(t *testing.T, file []byte) {
		sound, _ := readWAV(bytes.NewReader(file))
		var written bytes.Buffer
		if err := writeWAV(&written, sound); err != nil {
			t.Fatal(err)
		}
		if again, err := readWAV(&written); err != nil || !slices.Equal(again, sound) {
			t.Errorf("%d samples came back as %d, %v", len(sound), len(again), err)
		}
	})
}

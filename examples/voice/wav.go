package main

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
)

const (
	maxSamples = 10 * 60 * sampleRate
	// Both tags can hold plain PCM; the second is usual above 48 kHz or two channels.
	tagPCM, tagExtensible = 1, 0xfffe
)

var errNotWAV = errors.New("not a WAV file, or cut short")

// A WAV file is a RIFF chunk that holds "WAVE" and further chunks.
type chunk struct {
	ID   [4]byte
	Size uint32
}

type format struct {
	Tag, Channels       uint16
	Rate, ByteRate      uint32
	BlockSize, BitDepth uint16
}

// readWAV returns a file's sound as mono at sampleRate.
func readWAV(file io.Reader) ([]int16, error) {
	r := bufio.NewReader(file)
	var riff [12]byte
	if _, err := io.ReadFull(r, riff[:]); err != nil || string(riff[:4]) != "RIFF" || string(riff[8:]) != "WAVE" {
		return nil, errNotWAV
	}
	var f format
	for {
		var c chunk
		if binary.Read(r, binary.LittleEndian, &c) != nil {
			return nil, errNotWAV
		}
		body := io.LimitReader(r, int64(c.Size)+int64(c.Size%2)) // chunks are padded to an even size
		switch string(c.ID[:]) {
		case "fmt ":
			if binary.Read(body, binary.LittleEndian, &f) != nil {
				return nil, errNotWAV
			}
		case "data":
			return readSamples(body, f)
		}
		if _, err := io.Copy(io.Discard, body); err != nil {
			return nil, err
		}
	}
}

// readSamples averages over channels, and over the span of each sample that it makes.
func readSamples(r io.Reader, f format) (samples []int16, err error) {
	if f.Tag != tagPCM && f.Tag != tagExtensible || f.BitDepth != 16 || f.Channels == 0 || f.Rate == 0 {
		return nil, errors.New("the sound is not 16-bit PCM; convert it first")
	}
	block := make([]byte, 2*int(f.Channels))
	var sum, count, elapsed int64
	for {
		if _, err := io.ReadFull(r, block); errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return samples, nil // a recorder that streams cannot state the true size
		} else if err != nil {
			return nil, err
		}
		for i := 0; i < len(block); i += 2 {
			sum, count = sum+int64(int16(binary.LittleEndian.Uint16(block[i:]))), count+1
		}
		elapsed += sampleRate
		if elapsed < int64(f.Rate) {
			continue
		}
		for ; elapsed >= int64(f.Rate); elapsed -= int64(f.Rate) {
			samples = append(samples, int16(sum/count))
		}
		sum, count = 0, 0
		if len(samples) > maxSamples {
			return nil, fmt.Errorf("the sound is longer than the limit of %d minutes", maxSamples/sampleRate/60)
		}
	}
}

func writeWAV(w io.Writer, samples []int16) error {
	size := uint32(2 * len(samples))
	for _, part := range []any{
		[]byte("RIFF"), 36 + size, []byte("WAVE"),
		[]byte("fmt "), uint32(16), format{Tag: tagPCM, Channels: 1, Rate: sampleRate, ByteRate: 2 * sampleRate, BlockSize: 2, BitDepth: 16},
		[]byte("data"), size, samples,
	} {
		if err := binary.Write(w, binary.LittleEndian, part); err != nil {
			return err
		}
	}
	return nil
}

package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json/v2"
	"fmt"
	"net"
	"os"

	"github.com/punchthrough-net/punchthrough/internal/facade/sidecar"
	"github.com/punchthrough-net/punchthrough/internal/facade/tunnelmethods"
	"github.com/punchthrough-net/punchthrough/internal/platform/files"
	"github.com/punchthrough-net/punchthrough/internal/platform/process"
)

// sidecarCommand serves the SDK to the game that started it. docs/sidecar.md is its manual.
type sidecarCommand struct {
	AddressFile string `type:"path" placeholder:"FILE" help:"Write the port and the secret to this file, which only this user can read, in place of standard output."`
	Parent      int    `placeholder:"PID" help:"Exit when this process does (default: the one that started punch)."`
}

// A sidecarAddress is what a game needs to connect.
type sidecarAddress struct {
	Port   int    `json:"port"`
	Secret string `json:"secret"`
	PID    int    `json:"pid"`
}

// Validate rejects a negative --parent. Kong calls it.
func (c sidecarCommand) Validate() error {
	if c.Parent < 0 {
		return fmt.Errorf("--parent is %d; expected a process ID", c.Parent)
	}
	return nil
}

func (c sidecarCommand) Run(ctx context.Context, out *console) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	parentErr := make(chan error, 1)
	// A process that was started from outside its container or Windows session has no parent.
	if parent := cmp.Or(c.Parent, os.Getppid()); parent > 0 {
		go func() {
			parentErr <- process.WaitForExit(ctx, parent)
			stop()
		}()
	}
	listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return err
	}
	defer listener.Close()
	address := sidecarAddress{Port: listener.Addr().(*net.TCPAddr).Port, Secret: rand.Text(), PID: os.Getpid()}
	if err := c.publishAddress(address, out); err != nil {
		return err
	}
	if c.AddressFile != "" {
		defer os.Remove(c.AddressFile)
	}
	sidecar.Serve(ctx, listener, sidecar.Config{Secret: address.Secret, Table: tunnelmethods.NewTable(), Warn: out.printError})
	select {
	case err := <-parentErr:
		return err
	default:
		return nil
	}
}

// publishAddress writes address as a line of JSON, to the address file or else to standard output.
func (c sidecarCommand) publishAddress(address sidecarAddress, out *console) error {
	line, err := json.Marshal(address)
	if err != nil {
		return err
	}
	line = append(line, '\n')
	if c.AddressFile != "" {
		return files.Replace(c.AddressFile, line)
	}
	_, err = out.stdout.Write(line)
	return err
}

package tunnel

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// acceptRetryInterval is the pause after a failed accept, such as one for lack of file descriptors.
const acceptRetryInterval = 100 * time.Millisecond

// A joiner is the player's end of a tunnel.
type joiner struct {
	*peer
	local *LocalPorts
	// discovery has the additional addresses of LAN discovery.
	discovery []netip.AddrPort
	// removal is ErrKicked or ErrBanned once the host has sent that. It and writer belong to the
	// goroutine that reads the connection.
	removal error
	writer  datagramWriter
	// crowdedWarning limits Crowded to one event.
	crowdedWarning sync.Once

	// listenMu serializes listenOnPorts.
	listenMu sync.Mutex
	// flowsByBinding has the UDP bindings that are being forwarded. listenMu guards it.
	flowsByBinding map[*binding]*flowTable

	mu sync.Mutex
	// flowTables has one table for each UDP port, in the host's order.
	flowTables []*flowTable
	ports      []LocalPort
}

// Join forwards between local and the host at the other side of conn, as the player with name,
// until ctx or conn ends. It then closes both, and returns why it ended. discovery must have passed
// CheckDiscoveryAddresses.
func Join(ctx context.Context, conn Conn, local *LocalPorts, name string, discovery []netip.AddrPort, report Reporter) error {
	return newJoiner(ctx, conn, local, discovery, report).runUntilLeft(name)
}

func newJoiner(ctx context.Context, conn Conn, local *LocalPorts, discovery []netip.AddrPort, report Reporter) *joiner {
	j := &joiner{local: local, discovery: discovery, flowsByBinding: map[*binding]*flowTable{}}
	j.peer = newPeer(ctx, conn, func(event Event) {
		if event.Kind == Joined || event.Kind == PortsChanged {
			event.Ports = j.getPorts()
		}
		report(event)
	})
	j.streams.enableOpening()
	j.handlers[typePorts] = j.handlePorts
	j.handlers[typeRemoval] = j.handleRemoval
	j.handlers[typeGameSilent] = j.newEventHandler(GameSilent)
	j.handlers[typeGameAnswering] = j.newEventHandler(GameAnswering)
	context.AfterFunc(j.ctx, local.Close)
	return j
}

// runUntilLeft runs the tunnel as the player with name, and returns why it ended.
func (j *joiner) runUntilLeft(name string) error {
	err := j.conn.Send(j.ctx, encodeHello(name), controlChannel) // runUntilEnd returns the same error
	if err == nil && !isClosed(j.greeted) {
		if j.local.early != nil {
			j.flowTables = []*flowTable{j.forwardUDPPort(j.local.early, getChannelRange(0, 1))}
		}
		j.workers.Go(j.waitForPorts)
	}
	err = j.runUntilEnd(j.handleDatagram)
	j.local.Close()
	if j.removal != nil {
		err = removalError{err, j.removal}
	}
	j.reportJoined()
	j.report(Event{Kind: Left, Err: err})
	return err
}

// A removalError is the error of a closed connection that also matches cause.
type removalError struct {
	error
	cause error
}

func (e removalError) Unwrap() []error { return []error{e.error, e.cause} }

func (j *joiner) getPorts() []LocalPort {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.ports
}

// newEventHandler returns a handler that reports an event of kind.
func (j *joiner) newEventHandler(kind EventKind) messageHandler {
	return func(wire.Channel, []byte) error {
		j.assumeSinglePort()
		j.reportEvent(Event{Kind: kind})
		return nil
	}
}

func (j *joiner) handleRemoval(_ wire.Channel, body []byte) error {
	j.removal = ErrKicked
	if parseFlag(body) {
		j.removal = ErrBanned
	}
	return nil
}

// handlePorts listens on the host's ports. A later ports message is ignored.
func (j *joiner) handlePorts(_ wire.Channel, body []byte) error {
	ports, err := parsePorts(body)
	if err != nil || isClosed(j.greeted) {
		return err
	}
	j.markGreeted()
	j.listenMu.Lock()
	defer j.listenMu.Unlock()
	isLate := j.getPorts() != nil
	bound := j.listenOnPorts(ports)
	if bound == nil {
		return nil
	}
	j.startDiscovery(bound, j.discovery)
	j.reportJoined()
	if isLate {
		j.reportEvent(Event{Kind: PortsChanged})
	}
	return nil
}

func (j *joiner) waitForPorts() {
	if j.isGreetingMissing(greetingTimeout) {
		j.assumeSinglePort()
	}
}

// assumeSinglePort listens as for a host of the first release, which has one UDP port, unless the ports are known.
func (j *joiner) assumeSinglePort() {
	j.listenMu.Lock()
	defer j.listenMu.Unlock()
	if j.getPorts() != nil {
		return
	}
	number := j.local.primaryPort
	if number == 0 && j.local.early != nil {
		number = j.local.early.address.Port()
	}
	if j.listenOnPorts([]Port{{UDP, number}}) != nil {
		j.reportJoined()
	}
}

// listenOnPorts binds ports, starts to forward from them and returns their bindings. If that fails,
// it ends the tunnel and returns nil.
func (j *joiner) listenOnPorts(ports []Port) map[Port]*binding {
	bound, err := j.local.bindPorts(ports)
	if err != nil {
		j.closeWithError(err, "the joiner cannot listen on the game's ports")
		return nil
	}
	j.forwardPorts(ports, bound)
	return bound
}

// forwardPorts starts to forward from the binding that bound has for each of ports.
func (j *joiner) forwardPorts(ports []Port, bound map[Port]*binding) {
	var flowTables []*flowTable
	var localPorts []LocalPort
	for index, port := range ports {
		b := bound[port]
		localPorts = append(localPorts, LocalPort{port, b.address})
		if port.Protocol == UDP {
			flowTables = append(flowTables, j.forwardUDPPort(b, getChannelRange(index, countUDPPorts(ports))))
		}
		for _, listener := range b.tcp {
			j.workers.Go(func() { j.acceptConnections(listener, port.Number) })
		}
	}
	j.mu.Lock()
	j.flowTables, j.ports = flowTables, localPorts
	j.mu.Unlock()
}

// forwardUDPPort starts to forward from the sockets of b on channels, unless it has already, and
// returns their flows.
func (j *joiner) forwardUDPPort(b *binding, channels channelRange) *flowTable {
	if flows := j.flowsByBinding[b]; flows != nil {
		return flows
	}
	flows := &flowTable{channels: channels}
	j.flowsByBinding[b] = flows
	for _, local := range b.udp {
		j.workers.Go(func() {
			j.forwardDatagrams(local, func(source netip.AddrPort) (uint8, bool) {
				channel, ok := flows.assignChannel(time.Now(), flow{local, source})
				if !ok {
					j.warnCrowded("over %d sockets send to %v at once, so the newest are ignored", int(channels.count), b.address)
				}
				return channel, ok
			})
		})
	}
	return flows
}

// handleDatagram writes datagram to the game's socket whose flow has channel.
func (j *joiner) handleDatagram(channel uint8, datagram []byte) {
	j.mu.Lock()
	flowTables := j.flowTables
	j.mu.Unlock()
	index, ok := findPortIndex(channel, len(flowTables))
	if !ok {
		return
	}
	if receiver, ok := flowTables[index].findFlow(channel); ok {
		_ = j.writer.writeDatagram(receiver.local, receiver.source, datagram) // a game that has quit misses it
	}
}

// acceptConnections opens a stream to the host's port for each connection to listener, until that is closed.
func (j *joiner) acceptConnections(listener *net.TCPListener, port uint16) {
	address := listener.Addr().(*net.TCPAddr).AddrPort()
	for {
		local, err := listener.AcceptTCP()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			time.Sleep(acceptRetryInterval)
			continue
		}
		j.streams.openStream(local, port, func() {
			j.warnCrowded("%d TCP connections are open, so the newest one to %v waits", MaxStreams, address)
		})
	}
}

// warnCrowded reports Crowded once, with format applied to limit and address.
func (j *joiner) warnCrowded(format string, limit int, address netip.AddrPort) {
	j.crowdedWarning.Do(func() { j.reportEvent(Event{Kind: Crowded, Err: fmt.Errorf(format, limit, address)}) })
}

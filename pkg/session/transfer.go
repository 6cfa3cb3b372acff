package session

import (
	"cmp"
	"fmt"
	"io"
	"path/filepath"

	"github.com/punchthrough-net/punchthrough/internal/client/transfer"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
)

// The limits of file transfers.
const (
	// MaxFileSize is the size in bytes of the largest file: 4 GiB.
	MaxFileSize int64 = transfer.MaxFileSize
	// MaxFileNameLength is the length in bytes of the longest name: 255.
	MaxFileNameLength = transfer.MaxNameLength
	// MaxTransfers is how many unfinished transfers one member may have to another: 8.
	MaxTransfers = transfer.MaxTransfers
)

// Why a transfer has not completed, as [TransferEnded] tells.
var (
	// ErrFileDeclined means that the receiver called [Session.CancelTransfer] before it accepted.
	ErrFileDeclined = transfer.ErrDeclined
	// ErrTransferCancelled follows any other call of [Session.CancelTransfer], on either side.
	ErrTransferCancelled = transfer.ErrCancelled
	// ErrTransferFailed is for every other cause, which the error states: a member that has left or
	// is silent, an offer without an answer, a failed read or write, or data that fails verification.
	ErrTransferFailed = transfer.ErrFailed
)

// A TransferID identifies, at one member, a file that it sends or has been offered. IDs start at 1.
type TransferID uint32

// A File is what to send: the file at Path, or the first Size bytes of Content. It is read once for
// its SHA-256 and again for each receiver, and must not change until the last [TransferEnded].
type File struct {
	// Name is what the receivers see. The default is the last element of Path.
	Name string
	Path string
	// Content is read from several goroutines at once.
	Content io.ReaderAt
	Size    int64
}

// FileOffered says that a member wants to send a file. The game calls [Session.AcceptFile] or
// [Session.CancelTransfer] within 2 minutes. A [TransferEnded] follows in any case.
type FileOffered struct {
	Transfer TransferID
	From     MemberID
	// Name is chosen by that player. It is one line of printable text, with "_" for each "/", "\" and ":".
	Name string
	Size int64
	// SHA256 is the digest that the received data must have. A game that has the file can decline it.
	SHA256 [32]byte
}

// TransferProgress says, on both sides, that Bytes of Size have reached the receiver. Member is the
// other side. Apart from the one for the last byte, there are at most 10 a second for each member.
type TransferProgress struct {
	Transfer    TransferID
	Member      MemberID
	Bytes, Size int64
}

// TransferEnded is the last event of a transfer with Member, on both sides. Unless the session
// has ended, the transfer no longer uses its reader or writer.
type TransferEnded struct {
	Transfer TransferID
	Member   MemberID
	// Remaining is how many members the same file is still on its way to.
	Remaining int
	// Err is nil if the receiver has written and verified the whole file. Otherwise it matches
	// [ErrFileDeclined], [ErrTransferCancelled] or [ErrTransferFailed].
	Err error
}

func (FileOffered) isEvent()      {}
func (TransferProgress) isEvent() {}
func (TransferEnded) isEvent()    {}

// SendFileTo offers file to member id, and sends it in the background once that member accepts. The
// transfer shares the connection with the game's messages, in no order with them, and goes on
// through migrations. The error matches [punch.ErrBusy] if [MaxTransfers] to id have not ended.
func (s *Session) SendFileTo(id MemberID, file File) (TransferID, error) {
	if id == 0 {
		return 0, fmt.Errorf("%w: there is no member 0", ErrNotAllowed)
	}
	return s.sendFile(id, file)
}

// SendFileToAll is [Session.SendFileTo] for each other present member, of which there must be one.
// Each receives at its own pace, and has its own events with the same TransferID.
func (s *Session) SendFileToAll(file File) (TransferID, error) { return s.sendFile(0, file) }

// sendFile sends file to member id, or to all if that is 0.
func (s *Session) sendFile(id MemberID, file File) (TransferID, error) {
	source, err := file.openSource()
	if err != nil {
		return 0, err
	}
	var started transfer.ID
	c, _, err := s.lockActive()
	if err == nil {
		started, err = c.transfers.Send(source, wire.MemberID(id))
		c.client.port.Unlock(false)
	}
	if err != nil {
		source.Close()
	}
	return TransferID(started), err
}

func (f File) openSource() (*transfer.Source, error) {
	switch {
	case (f.Path == "") == (f.Content == nil):
		return nil, fmt.Errorf("%w: the file needs a path or a Content, and exactly one of them", ErrInvalid)
	case f.Content != nil:
		return transfer.NewSource(f.Name, f.Content, f.Size)
	}
	return transfer.OpenSource(cmp.Or(f.Name, filepath.Base(f.Path)), f.Path)
}

// AcceptFile receives the file of a [FileOffered] into a temporary file in the directory of path,
// which must exist. Only a complete and verified file is renamed to path, and replaces any file
// there. If path cannot be used, the error matches [ErrInvalid] and the offer stands.
func (s *Session) AcceptFile(id TransferID, path string) error {
	sink, err := transfer.CreateSink(path)
	if err != nil {
		return err
	}
	return s.acceptFile(id, sink)
}

// AcceptFileInto is [Session.AcceptFile] with writer as the destination, which another goroutine
// writes in order. What it writes is verified only once [TransferEnded] has no error.
func (s *Session) AcceptFileInto(id TransferID, writer io.Writer) error {
	if writer == nil {
		return fmt.Errorf("%w: writer is nil", ErrInvalid)
	}
	return s.acceptFile(id, transfer.NewSink(writer))
}

func (s *Session) acceptFile(id TransferID, sink *transfer.Sink) error {
	c, now, err := s.lockActive()
	if err == nil {
		err = c.transfers.Accept(now, transfer.ID(id), sink)
		c.client.port.Unlock(true)
	}
	if err != nil {
		sink.Close()
	}
	return err
}

// CancelTransfer declines an offer, or stops a file that is being received or sent. The error
// matches [ErrNotAllowed] if the transfer has ended.
func (s *Session) CancelTransfer(id TransferID) error { return s.CancelTransferTo(id, 0) }

// CancelTransferTo is [Session.CancelTransfer] for one member of a [Session.SendFileToAll], or for all if member is 0.
func (s *Session) CancelTransferTo(id TransferID, member MemberID) error {
	c, now, err := s.lockActive()
	if err != nil {
		return err
	}
	defer c.client.port.Unlock(true)
	return c.transfers.Cancel(now, transfer.ID(id), wire.MemberID(member))
}

// A transferObserver implements [transfer.Observer] with a session's event queue.
type transferObserver struct{ events *eventQueue }

func (o transferObserver) OnOffer(offer transfer.Offer) {
	o.events.pushEvent(FileOffered{TransferID(offer.ID), MemberID(offer.From), offer.Name, offer.Size, offer.Digest})
}

func (o transferObserver) OnProgress(id transfer.ID, member wire.MemberID, byteCount, size int64) {
	o.events.pushEvent(TransferProgress{TransferID(id), MemberID(member), byteCount, size})
}

func (o transferObserver) OnEnded(id transfer.ID, member wire.MemberID, remainingCount int, err error) {
	o.events.pushEvent(TransferEnded{TransferID(id), MemberID(member), remainingCount, err})
}

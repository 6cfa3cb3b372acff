package methods

import (
	"github.com/punchthrough-net/punchthrough/internal/facade"
	"github.com/punchthrough-net/punchthrough/pkg/session"
)

func newTransferMethods() Table {
	return Table{
		"session_send_file_to": func(p *Params) Action {
			member, file := session.MemberID(p.Uint32(p.Require("member"))), readFile(p)
			return WithSource(p, func(s *facade.Session) (any, error) {
				transfer, err := s.SDK.SendFileTo(member, file)
				return uint32(transfer), err
			})
		},
		"session_send_file_to_all": func(p *Params) Action {
			file := readFile(p)
			return WithSource(p, func(s *facade.Session) (any, error) {
				transfer, err := s.SDK.SendFileToAll(file)
				return uint32(transfer), err
			})
		},
		"session_accept_file": func(p *Params) Action {
			transfer, path := readTransfer(p), p.Text(p.Require("path"))
			return WithSource(p, func(s *facade.Session) (any, error) { return nil, s.SDK.AcceptFile(transfer, path) })
		},
		"session_cancel_transfer": func(p *Params) Action {
			transfer, member := readTransfer(p), session.MemberID(p.Uint32("member"))
			return WithSource(p, func(s *facade.Session) (any, error) { return nil, s.SDK.CancelTransferTo(transfer, member) })
		},
		"session_file_digest": func(p *Params) Action {
			transfer := readTransfer(p)
			return WithSource(p, func(s *facade.Session) (any, error) { return s.FindFileDigest(uint32(transfer)) })
		},
	}
}

func readFile(p *Params) session.File {
	return session.File{Path: p.Text(p.Require("path")), Name: p.Text("name")}
}

func readTransfer(p *Params) session.TransferID {
	return session.TransferID(p.Uint32(p.Require("transfer")))
}

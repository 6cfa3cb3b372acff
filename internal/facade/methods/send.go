package methods

import (
	"github.com/punchthrough-net/punchthrough/internal/facade"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
)

func newSendMethods() Table {
	return Table{
		"send":                 func(p *Params) Action { return sendOne[*facade.Connection](p, facade.Message{}) },
		"session_send_to_host": func(p *Params) Action { return sendOne[*facade.Session](p, facade.Message{To: facade.ToHost}) },
		"session_send_to_all":  func(p *Params) Action { return sendOne[*facade.Session](p, facade.Message{To: facade.ToAll}) },
		"session_send_to": func(p *Params) Action {
			return sendOne[*facade.Session](p, facade.Message{To: facade.ToMember, Member: p.Uint32(p.Require("member"))})
		},
		"session_send_to_team": func(p *Params) Action {
			return sendOne[*facade.Session](p, facade.Message{To: facade.ToTeam, Team: p.Text(p.Require("team"))})
		},
		"send_many": sendMany,
		"session_publish_state": func(p *Params) Action {
			state := readPayload(p)
			return WithSource(p, func(s *facade.Session) (any, error) { return nil, s.PublishState(state) })
		},
	}
}

// readPayload reads the required parameter "data".
func readPayload(p *Params) []byte {
	p.Require("data")
	return p.Bytes()
}

func readChannel(p *Params) uint32 { return p.Uint32Or("channel", uint32(punch.Reliable)) }

// sendOne sends through a T to the recipients in message.
func sendOne[T facade.Sender](p *Params, message facade.Message) Action {
	message.Via, message.Data, message.Channel = p.Handle(), readPayload(p), readChannel(p)
	return func() (any, error) { return nil, facade.SendOne[T](p.Registry(), message) }
}

// ReadMessage reads a punch_message.
func ReadMessage(p *Params) facade.Message {
	return facade.Message{
		Via: facade.Handle(p.Uint32(p.Require("via"))), Data: readPayload(p), Channel: readChannel(p),
		To: facade.Route(p.Enum("to", "host", "all", "member", "team")), Member: p.Uint32("member"), Team: p.Text("team"),
	}
}

func sendMany(p *Params) Action {
	messages := ReadObjects(p, p.Require("messages"), ReadMessage)
	return func() (any, error) {
		sentCount, err := p.Registry().SendMany(len(messages), func(index int) (facade.Message, error) { return messages[index], nil })
		if sentCount > 0 {
			return sentCount, nil // the caller learns the error when it sends the rest
		}
		return 0, err
	}
}

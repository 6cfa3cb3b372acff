// Package admin implements the HTTP API that the admin commands of rendezvousd call.
package admin

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/internal/server/access"
	"github.com/punchthrough-net/punchthrough/internal/server/daemon"
	"github.com/punchthrough-net/punchthrough/internal/server/rendezvous"
)

const (
	// RulesPath returns the rules for GET, and accepts a [Change] for POST.
	RulesPath = "/admin/rules"
	// ImportPath accepts a rules file for POST, and returns an [ImportResult].
	ImportPath = "/admin/rules/import"
	// SessionsPath followed by a session's code returns a list of [Member].
	SessionsPath = "/admin/sessions/"

	maxChangeSize = 64 << 10
	// rulesCheckInterval is the longest time for which a deleted rules file stays missing.
	rulesCheckInterval = 2 * time.Second
)

// A Change is one admin command. Message is shown to the players that it affects.
type Change struct {
	Close string `json:"close,omitempty"`
	Ban   string `json:"ban,omitempty"`
	Unban string `json:"unban,omitempty"`
	// Games replaces the list of allowed games. An empty list allows all.
	Games *[]string `json:"games,omitempty"`
	// Game is the game whose minimum version becomes Version. An empty Version removes the minimum.
	Game    *string `json:"game,omitempty"`
	Version string  `json:"version,omitempty"`
	Message string  `json:"message,omitempty"`
}

// An ImportResult counts the rules of an imported file.
type ImportResult struct {
	Added int `json:"added"`
	// Skipped counts those that the server already has, with any value, and expired closures.
	Skipped int `json:"skipped"`
}

// A Member is a player in a session, with the ban targets that match it.
type Member struct {
	Name    string          `json:"name,omitempty"`
	Host    bool            `json:"host,omitempty"`
	Targets []access.Target `json:"targets"`
}

type adminHandler struct {
	server *rendezvous.Server
	log    *zap.Logger
}

// Mount registers the API for server on the admin address of process, makes SIGHUP reload the
// rules file, and has that file written again if it is deleted.
func Mount(process *daemon.Process, server *rendezvous.Server) {
	h := adminHandler{server, process.Log}
	process.OnReload("rules", server.ReloadRules)
	process.RunEvery(rulesCheckInterval, server.RestoreRulesFile)
	for pattern, handle := range map[string]func(*http.Request) (any, error){
		"GET " + RulesPath:                  func(*http.Request) (any, error) { return server.Rules().Summary(), nil },
		"POST " + RulesPath:                 h.handleChange,
		"POST " + ImportPath:                h.importRules,
		"GET " + SessionsPath + "{code...}": h.listMembers,
	} {
		process.Admin.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			r.Body = http.MaxBytesReader(w, r.Body, access.MaxRulesSize)
			body, err := handle(r)
			if err != nil {
				http.Error(w, err.Error(), http.StatusBadRequest)
				return
			}
			w.Header().Set("Content-Type", "application/json")
			encoder := json.NewEncoder(w)
			encoder.SetIndent("", "  ")
			_ = encoder.Encode(body) // fails only if the client has disconnected
		})
	}
}

// readChange decodes body, which must hold exactly one command: a second would be ignored silently.
func readChange(body io.Reader) (c Change, err error) {
	decoder := json.NewDecoder(body)
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&c); err != nil {
		return c, fmt.Errorf("the request is not a JSON object with a command: %w", err)
	}
	commandCount := 0
	for _, given := range []bool{c.Close != "", c.Ban != "", c.Unban != "", c.Games != nil, c.Game != nil} {
		if given {
			commandCount++
		}
	}
	if commandCount != 1 || decoder.More() {
		return c, errors.New("the request must have exactly one of close, ban, unban, games and game, and that not empty")
	}
	return c, nil
}

func (h adminHandler) handleChange(r *http.Request) (any, error) {
	change, err := readChange(http.MaxBytesReader(nil, r.Body, maxChangeSize))
	if err != nil {
		return nil, err
	}
	if err := h.server.ChangeRules(func(rules *access.Rules) error { return h.applyChange(change, rules) }); err != nil {
		return nil, err
	}
	h.log.Info("the operator has changed the rules", zap.Any("change", change))
	return change, nil
}

func (h adminHandler) importRules(r *http.Request) (any, error) {
	text, err := io.ReadAll(r.Body)
	if err != nil {
		return nil, err
	}
	backup, err := access.ParseRules(time.Now(), text)
	if err != nil {
		return nil, fmt.Errorf("read the rules to import: %w", err)
	}
	var added int
	err = h.server.ChangeRules(func(rules *access.Rules) error {
		added = rules.AddMissing(time.Now(), backup)
		return nil
	})
	if err != nil {
		return nil, err
	}
	h.log.Info("the operator has imported rules", zap.Int("added", added))
	return ImportResult{Added: added, Skipped: backup.Len() - added}, nil
}

// applyChange performs change on rules, inside [access.Rules.Edit].
func (h adminHandler) applyChange(change Change, rules *access.Rules) error {
	switch {
	case change.Close != "":
		code, err := wire.ParseCode(change.Close)
		if err != nil {
			return err
		}
		if _, _, err := h.server.Signaling().Members(code); err != nil {
			return err
		}
		rules.Closed[code.String()] = access.Closure{Until: time.Now().Add(access.ClosureDuration), Reason: change.Message}
	case change.Ban != "":
		target, err := access.ParseTarget(change.Ban)
		rules.Bans[target] = change.Message
		return err
	case change.Unban != "":
		target, err := access.ParseTarget(change.Unban)
		if _, banned := rules.Bans[target]; err == nil && !banned {
			return fmt.Errorf("%s is not banned", target)
		}
		delete(rules.Bans, target)
		return err
	case change.Games != nil:
		rules.Games = slices.Compact(slices.Sorted(slices.Values(*change.Games)))
	case change.Version != "":
		rules.Minimums[*change.Game] = access.Minimum{Version: change.Version, Message: change.Message}
	default:
		if _, exists := rules.Minimums[*change.Game]; !exists {
			return fmt.Errorf("%.100q has no minimum version", *change.Game)
		}
		delete(rules.Minimums, *change.Game)
	}
	return nil
}

func (h adminHandler) listMembers(r *http.Request) (any, error) {
	code, err := wire.ParseCode(r.PathValue("code"))
	if err != nil {
		return nil, err
	}
	found, node, err := h.server.Signaling().Members(code)
	if node != "" {
		return nil, fmt.Errorf("%v lives on another node, which serves %s; run this command on that machine", code, node)
	}
	var members []Member
	for _, m := range found {
		member := Member{Name: m.Name, Host: m.Host, Targets: []access.Target{access.KeyTarget(m.Key)}}
		if m.Subject != "" {
			member.Targets = append(member.Targets, access.SubjectTarget(m.Subject))
		}
		if m.Addr.IsValid() {
			member.Targets = append(member.Targets, access.AddressTarget(m.Addr))
		}
		members = append(members, member)
	}
	return members, err
}

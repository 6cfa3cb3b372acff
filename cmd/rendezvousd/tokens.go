package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/platform/files"
	"github.com/punchthrough-net/punchthrough/internal/platform/pemfile"
	"github.com/punchthrough-net/punchthrough/internal/server/access"
	"github.com/punchthrough-net/punchthrough/internal/server/daemon"
	"github.com/punchthrough-net/punchthrough/internal/server/token"
)

type tokenFlags struct {
	JWTSecret       string `name:"jwt-secret" placeholder:"S" blank:"refuse" help:"Serve only players with a JWT that is signed with this HMAC secret."`
	JWTSecretFile   string `name:"jwt-secret-file" type:"path" placeholder:"FILE" blank:"refuse" help:"A file with such a secret on each line. SIGHUP reads it again."`
	JWTPublicKey    string `name:"jwt-public-key" type:"path" placeholder:"FILE" blank:"refuse" help:"Serve only players with a JWT that one of this PEM file's keys verifies. SIGHUP reads it again."`
	JWTKeySet       string `name:"jwt-jwks" placeholder:"URL|FILE" blank:"refuse" help:"Serve only players with a JWT that a key of this JWKS verifies. It is read again every 5 minutes, for an unknown key, and at SIGHUP."`
	JWTSubjectClaim string `name:"jwt-subject-claim" placeholder:"NAME" blank:"refuse" help:"The claim that identifies a player, such as uid for Nakama (default: sub)."`
	JWTAudience     string `name:"jwt-audience" placeholder:"AUD" blank:"refuse" help:"The audience that tokens must have (default: they must have none)."`
	JWTIssuer       string `name:"jwt-issuer" placeholder:"ISS" blank:"refuse" help:"The issuer that tokens must have."`
}

// openKeySet returns the keys of --jwt-jwks, or nil without that flag. It keeps them current until ctx ends,
// caches them in stateDir, and adds their warning to process.
func (f tokenFlags) openKeySet(ctx context.Context, process *daemon.Process, stateDir string) (*token.KeySet, error) {
	if f.JWTKeySet == "" {
		return nil, nil
	}
	keySet, err := token.OpenKeySet(ctx, f.JWTKeySet, filepath.Join(stateDir, "jwks.cache"))
	if err != nil {
		return nil, fmt.Errorf("--jwt-jwks: %w", err)
	}
	go keySet.Run(ctx)
	process.OnReload("JWKS", func() error { keySet.RequestRefresh(); return nil })
	process.AddCheck(func(time.Time) []daemon.Warning {
		keyCount, err := keySet.Status()
		if err == nil {
			return nil
		}
		text := fmt.Sprintf("the refresh of --jwt-jwks failed, and %d of its keys are in use: %v", keyCount, err)
		return []daemon.Warning{{Kind: "jwks_unavailable", Text: text, Fatal: keyCount == 0 && !f.hasStaticKeys()}}
	})
	return keySet, nil
}

func (f tokenFlags) hasStaticKeys() bool {
	return f.JWTSecret != "" || f.JWTSecretFile != "" || f.JWTPublicKey != ""
}

// loadTokenVerifier reads the JWT keys and returns a verifier for them and for keySet, which may be nil. It
// returns nil if no token is required.
func (f tokenFlags) loadTokenVerifier(keySet *token.KeySet) (_ access.TokenVerifier, err error) {
	if f == (tokenFlags{}) {
		return nil, nil
	}
	if keySet == nil && !f.hasStaticKeys() {
		return nil, errors.New("--jwt-subject-claim, --jwt-audience and --jwt-issuer need --jwt-secret, --jwt-public-key or --jwt-jwks")
	}
	config := token.Config{
		KeySet: keySet, SubjectClaim: strings.TrimSpace(f.JWTSubjectClaim),
		Audience: strings.TrimSpace(f.JWTAudience), Issuer: strings.TrimSpace(f.JWTIssuer),
	}
	config.Secrets, err = daemon.ReadSecrets("--jwt-secret", []string{f.JWTSecret}, f.JWTSecretFile)
	if err != nil {
		return nil, err
	}
	if f.JWTPublicKey != "" {
		text, err := files.ReadText(f.JWTPublicKey, pemfile.MaxSize)
		if err != nil {
			return nil, fmt.Errorf("--jwt-public-key: %w", err)
		}
		config.PublicKeys = []byte(text)
	}
	checker, err := token.NewChecker(config)
	if err != nil {
		return nil, fmt.Errorf("the keys for JWTs in %s: %w", f.describeSources(), err)
	}
	return checker.Check, nil
}

// describeSources names the flags that supply keys for JWTs, or returns "" if none does.
func (f tokenFlags) describeSources() string {
	var flags []string
	if f.JWTSecret != "" {
		flags = append(flags, "--jwt-secret")
	}
	if f.JWTSecretFile != "" {
		flags = append(flags, "--jwt-secret-file")
	}
	if f.JWTPublicKey != "" {
		flags = append(flags, "--jwt-public-key")
	}
	if f.JWTKeySet != "" {
		flags = append(flags, "--jwt-jwks")
	}
	return strings.Join(flags, " and ")
}

package wire

import (
	"cmp"
	"errors"
	"strconv"
	"strings"
	"unicode"
)

const (
	urlScheme = "punch://"
	// maxInviteSpan is how many bytes after the scheme are searched for the end of an invite that other text follows.
	maxInviteSpan = 1024
)

// An Invite names a server and a code on it: punch://HOST:PORT/KEY/CODE for a session, and
// punch://HOST:PORT/KEY/CODE/GAMEPORT for a tunnelled game.
type Invite struct {
	Server ServerURL
	// IsDirect says that Server is a tunnel's host itself, which has [DirectSegment] in place of a code.
	IsDirect bool
	Code     Code
	// GamePort is zero for a session.
	GamePort uint16
}

// String formats the invite.
func (i Invite) String() string {
	segments := []string{i.Code.String()}
	if i.IsDirect {
		segments[0] = DirectSegment
	}
	if i.GamePort != 0 {
		segments = append(segments, strconv.Itoa(int(i.GamePort)))
	}
	return i.Server.FormatWithSegments(segments...)
}

// ContainsURL reports whether text contains the scheme of a server's URL or of an invite.
func ContainsURL(text string) bool { return strings.Contains(normalizeURLText(text), urlScheme) }

// ParseInvite returns the first invite in text. It ignores case, whitespace within the
// invite, and any text and punctuation around it. An error is only the cause, without a prefix.
func ParseInvite(text string) (Invite, error) {
	whole, wholeErr := parseInviteAtEnd(text)
	isWholeValid := wholeErr == nil
	var firstErr error
	for _, afterScheme := range strings.Split(strings.ToLower(text), urlScheme)[1:] {
		candidate := urlScheme + afterScheme[:min(len(afterScheme), maxInviteSpan)]
		invite, end := parseInviteAtStart(candidate)
		if end > 0 && (!isWholeValid || invite.precedesSeparateNumber(candidate, end)) {
			return invite, nil
		}
		if firstErr == nil {
			firstWord, _, _ := strings.Cut(candidate, " ")
			_, firstErr = parseInviteAtEnd(firstWord)
		}
	}
	if isWholeValid {
		return whole, nil
	}
	return Invite{}, cmp.Or(firstErr, wholeErr)
}

// parseInviteAtStart returns the invite at the start of text, which is in lower case, and its length, or 0 if there is
// none. A space ends a complete invite. Other separators, such as a line break, end it only if no longer prefix is valid.
func parseInviteAtStart(text string) (invite Invite, length int) {
	for end, r := range text + " " {
		if 'a' <= r && r <= 'z' || '0' <= r && r <= '9' || strings.ContainsRune("/-?=&", r) {
			continue
		}
		if parsed, err := parseInviteAtEnd(text[:end]); err == nil {
			invite, length = parsed, end
		}
		if length > 0 && (unicode.Is(unicode.Zs, r) || invite.precedesSeparateNumber(text, length)) {
			break
		}
	}
	return invite, length
}

// precedesSeparateNumber reports whether i, which is text[:length], ends in a usual port that a number follows. A usual
// port is 80, 443 or unprivileged. A number that is alone on a later line does not count, since it continues a wrapped port.
func (i Invite) precedesSeparateNumber(text string, length int) bool {
	port, number := cmp.Or(i.Server.TLSPort, i.GamePort), strings.TrimLeftFunc(text[length:], unicode.IsSpace)
	isUsualPort := port == 80 || port == 443 || port >= 1024
	if !isUsualPort || !unicode.IsDigit(rune(text[length-1])) || strings.IndexFunc(number, unicode.IsDigit) != 0 {
		return false
	}
	line, _, _ := strings.Cut(number, "\n")
	return !strings.Contains(text[length:len(text)-len(number)], "\n") || len(strings.Fields(line)) > 1
}

// parseInviteAtEnd parses text in which only punctuation and whitespace follow the invite.
func parseInviteAtEnd(text string) (Invite, error) {
	server, segments, err := CutServerURL(text)
	switch {
	case err != nil:
		return Invite{}, errors.Unwrap(err)
	case len(segments) == 0:
		return Invite{}, errors.New("it is only a server's URL, with no code")
	case len(segments) > 2:
		return Invite{}, errors.New("it does not end in a code and a port, or in a code")
	case len(segments) == 1 && segments[0] == DirectSegment:
		return Invite{}, errors.New("it is the address of a dedicated server")
	}
	invite := Invite{Server: server, IsDirect: segments[0] == DirectSegment}
	if !invite.IsDirect {
		invite.Code, err = ParseCode(segments[0])
	}
	if err == nil && len(segments) == 2 {
		invite.GamePort, err = ParsePort(segments[1])
	}
	return invite, err
}

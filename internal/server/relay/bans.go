package relay

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"iter"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/internal/server/access"
)

const (
	// playerKeyLength is the number of characters of a key that identify a player: 80 bits.
	playerKeyLength = 16
	// claimsSeparator precedes the encrypted claims in a player's name.
	claimsSeparator = "."
	// claimCount counts the claims: the service, the subject and the signaling address.
	claimCount = 3
)

// A banID is a truncated hash of an [access.Target], or of a service's root key.
type banID [aes.BlockSize]byte

func hashBanID(text string) banID {
	digest := sha256.Sum256([]byte(text))
	return banID(digest[:aes.BlockSize])
}

func compareBanIDs(a, b banID) int { return bytes.Compare(a[:], b[:]) }

// hashTarget returns the banID of target. A key is first truncated to the prefix that a username
// holds.
func hashTarget(target access.Target) banID {
	if key, isKey := strings.CutPrefix(string(target), "key:"); isKey {
		return hashPlayerKey(key)
	}
	return hashBanID(string(target))
}

func hashPlayerKey(key string) banID {
	return hashBanID("key:" + key[:min(len(key), playerKeyLength)])
}

// A BanList names the players of one service that may not use a relay. It is immutable.
type BanList struct {
	service banID
	// ids is sorted.
	ids []banID
}

// NewBanList returns the list that bans targets from the service whose URL has the key root.
func NewBanList(root [32]byte, targets iter.Seq[access.Target]) *BanList {
	list := &BanList{service: hashBanID(string(root[:]))}
	for target := range targets {
		list.ids = append(list.ids, hashTarget(target))
	}
	slices.SortFunc(list.ids, compareBanIDs)
	return list
}

func (l *BanList) containsAny(ids []banID) bool {
	return slices.ContainsFunc(ids, func(id banID) bool {
		_, found := slices.BinarySearchFunc(l.ids, id, compareBanIDs)
		return found
	})
}

// RevocableCredentials returns [PlayerCredentials] that a [BanList] of the service
// with root can revoke, by player's key, subject or address. The username holds
// those as encrypted claims, so no relay needs state from the node that issued it.
func RevocableCredentials(secret, game string, root [32]byte, player access.Player, expiry time.Time) (username, password string) {
	key := wire.FormatKey(player.Key)[:playerKeyLength]
	block := newClaimsCipher(secret, key, expiry.Unix())
	var claims []byte
	for _, id := range [claimCount]banID{
		hashBanID(string(root[:])), hashTarget(access.SubjectTarget(player.Subject)), hashTarget(access.AddressTarget(player.Addr)),
	} {
		block.Encrypt(id[:], id[:])
		claims = append(claims, id[:]...)
	}
	return PlayerCredentials(secret, game, key+claimsSeparator+base64.RawURLEncoding.EncodeToString(claims), expiry)
}

// newClaimsCipher returns the cipher for one username's claims, each of which is one block.
// Usernames travel in clear, and a plain hash of a subject could be guessed. The password authenticates them.
func newClaimsCipher(secret, playerKey string, expiry int64) cipher.Block {
	block, _ := aes.NewCipher(deriveKey(secret, "claims "+playerKey+" "+strconv.FormatInt(expiry, 10))) // the key size is valid
	return block
}

// deriveKey returns a 32-byte key for purpose.
func deriveKey(secret, purpose string) []byte {
	mac := hmac.New(sha256.New, []byte(secret))
	mac.Write([]byte("punchthrough relay key for " + purpose))
	return mac.Sum(nil)
}

// listBanIDs returns the service of the player u, which is zero without claims, and each banID that
// applies to u at the address remote. secret is the one that signed u.
func listBanIDs(u user, secret string, remote netip.Addr) (service banID, ids []banID) {
	player, _, _ := strings.Cut(u.username[strings.Index(u.username, playerPrefix)+len(playerPrefix):], "/")
	key, encoded, _ := strings.Cut(player, claimsSeparator)
	ids = []banID{hashPlayerKey(key), hashTarget(access.AddressTarget(remote))}
	claims, err := base64.RawURLEncoding.DecodeString(encoded)
	if err != nil || len(claims) != claimCount*aes.BlockSize {
		return service, ids
	}
	block := newClaimsCipher(secret, key, u.expiry)
	var decrypted [claimCount]banID
	for i := range decrypted {
		block.Decrypt(decrypted[i][:], claims[i*aes.BlockSize:])
	}
	return decrypted[0], append(ids, decrypted[1:]...)
}

// SetBans removes the allocations of the players on list, and rejects their Allocate requests. It
// replaces the list of the previous call. The server must have a [Config.Secret].
func (s *Server) SetBans(list *BanList) {
	s.control.bans.setLocal(list)
	s.control.removeBanned()
}

// removeBanned ends every allocation that a ban list applies to.
func (c *controlPlane) removeBanned() {
	for _, a := range c.table.listAllocations() {
		if c.bans.isBanned(a) {
			c.table.removeAllocation(a)
		}
	}
}

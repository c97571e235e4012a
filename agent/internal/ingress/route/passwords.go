package route

import (
	"context"
	"crypto/rand"
	"crypto/sha1"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base64"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/GehirnInc/crypt"
	_ "github.com/GehirnInc/crypt/apr1_crypt" // each registers its format
	_ "github.com/GehirnInc/crypt/md5_crypt"
	_ "github.com/GehirnInc/crypt/sha256_crypt"
	_ "github.com/GehirnInc/crypt/sha512_crypt"
	"golang.org/x/crypto/bcrypt"
)

const (
	// maxPasswordBytes is htpasswd's own limit. The time to hash a password grows with its length.
	maxPasswordBytes = 255
	// maxHashWait is how long a request waits for its turn to have its password hashed.
	maxHashWait = 5 * time.Second
	// maxRemembered bounds the passwords that are known to be correct. bcrypt accepts many for one hash.
	maxRemembered = 4096
)

// passwords are the users of one rule.
type passwords struct {
	hashes  map[string]string
	checker *passwordChecker
}

// passwordChecker hashes one password at a time, so that guessing takes at most one core. It remembers the correct
// ones, so that those who have signed in do not wait behind the guesses.
type passwordChecker struct {
	turn chan struct{}
	salt string

	mu      sync.Mutex
	correct map[[sha256.Size]byte]bool
}

func newPasswordChecker() *passwordChecker {
	return &passwordChecker{turn: make(chan struct{}, 1), salt: rand.Text(), correct: map[[sha256.Size]byte]bool{}}
}

// check fails if the request's turn does not come in time.
func (p *passwords) check(ctx context.Context, user, password string) (correct bool, err error) {
	hash, known := p.hashes[user]
	if !known || len(password) > maxPasswordBytes {
		return false, nil
	}
	c := p.checker
	digest := sha256.Sum256(fmt.Appendf(nil, "%s\n%s\n%s", c.salt, hash, password))
	if c.remembers(digest) {
		return true, nil
	}
	ctx, cancel := context.WithTimeout(ctx, maxHashWait)
	defer cancel()
	select {
	case c.turn <- struct{}{}:
		defer func() { <-c.turn }()
	case <-ctx.Done():
		return false, ctx.Err()
	}
	correct = c.remembers(digest) || isPassword(hash, password)
	if correct {
		c.remember(digest)
	}
	return correct, nil
}

func (c *passwordChecker) remembers(digest [sha256.Size]byte) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.correct[digest]
}

func (c *passwordChecker) remember(digest [sha256.Size]byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.correct) >= maxRemembered {
		clear(c.correct)
	}
	c.correct[digest] = true
}

func isPassword(hash, password string) bool {
	switch {
	case strings.HasPrefix(hash, "$2"):
		return bcrypt.CompareHashAndPassword([]byte(hash), []byte(password)) == nil
	case strings.HasPrefix(hash, "{SHA}"):
		sum := sha1.Sum([]byte(password))
		return subtle.ConstantTimeCompare([]byte(hash), []byte("{SHA}"+base64.StdEncoding.EncodeToString(sum[:]))) == 1
	default:
		return crypt.IsHashSupported(hash) && crypt.NewFromHash(hash).Verify(hash, []byte(password)) == nil
	}
}

package access

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"golang.org/x/crypto/argon2"
	"golang.org/x/sync/semaphore"

	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/store"
)

const (
	minPasswordLength = 12
	maxPasswordLength = 256
)

// argon2Params holds the cost parameters of an argon2id hash.
type argon2Params struct {
	memoryKiB, iterations uint32
	parallelism           uint8
}

const argon2PrefixFormat = "$argon2id$v=19$m=%d,t=%d,p=%d$"

// defaultArgon2Params is the minimum cost that OWASP recommends for argon2id.
var defaultArgon2Params = argon2Params{memoryKiB: 19 * 1024, iterations: 2, parallelism: 1}

// passwordHashSemaphore limits concurrent password hashing, so that many sign-ins cannot exhaust the memory
// and CPU that ingest needs.
var passwordHashSemaphore = semaphore.NewWeighted(2)

// SignIn verifies the password of userID, and returns the secret of a new session. After repeated
// failures for one user from one clientAddress, it temporarily returns ErrThrottled.
func (s *Service) SignIn(ctx context.Context, userID, password, clientAddress string) (secret string, err error) {
	u, err := s.checkPassword(ctx, userID, password, clientAddress)
	if err != nil {
		return "", err
	}
	err = store.RunTransaction(ctx, s.db, func(tx *store.Tx) error {
		secret = createSession(tx, u.newCredential())
		return nil
	})
	return secret, err
}

// SetPassword replaces a user's password and ends their sessions.
func (s *Service) SetPassword(ctx context.Context, userID, password string) error {
	hashed, err := hashPassword(ctx, password)
	if err != nil {
		return err
	}
	_, err = s.modifyUser(ctx, userID, func(u *User) error {
		u.PasswordHash = hashed
		u.SessionGeneration++
		return u.requireLocalAccount()
	})
	return err
}

// ChangePassword sets the password of userID to newPassword, and returns the secret of a new
// session. If the user already has a password, currentPassword must match it.
func (s *Service) ChangePassword(ctx context.Context, userID, currentPassword, newPassword, clientAddress string) (secret string, err error) {
	u, err := s.GetUser(ctx, userID)
	if err == nil && u.PasswordHash != "" {
		_, err = s.checkPassword(ctx, userID, currentPassword, clientAddress)
	}
	if errors.Is(err, ErrUnauthenticated) {
		err = apperr.Forbidden.New("wrong_password", "the current password is wrong")
	}
	if err == nil {
		err = s.SetPassword(ctx, userID, newPassword)
	}
	if err != nil {
		return "", err
	}
	return s.SignIn(ctx, userID, newPassword, clientAddress)
}

func (s *Service) checkPassword(ctx context.Context, userID, password, clientAddress string) (User, error) {
	userID = normalizeUserID(userID)
	if !s.failedSignInThrottle.allowAttempt(userID, clientAddress) {
		return User{}, ErrThrottled
	}
	u, err := userCollection.GetOrZero(ctx, s.db, userID)
	if err != nil {
		return User{}, err
	}
	// The password is hashed even if the user has no stored hash, so that the response time does
	// not reveal which users exist.
	params, salt := parsePasswordHash(u.PasswordHash)
	hashed, err := params.computeHash(ctx, password, salt)
	if err != nil {
		return User{}, err
	}
	if subtle.ConstantTimeCompare([]byte(hashed), []byte(u.PasswordHash)) != 1 || u.Disabled {
		return User{}, ErrUnauthenticated
	}
	s.failedSignInThrottle.recordSuccess(userID, clientAddress)
	return u, nil
}

func hashPassword(ctx context.Context, password string) (string, error) {
	if n := utf8.RuneCountInString(password); n < minPasswordLength || n > maxPasswordLength {
		return "", apperr.Invalid.New("password_length", "a password is {min} to {max} characters long", minPasswordLength, maxPasswordLength)
	}
	return defaultArgon2Params.computeHash(ctx, password, []byte(rand.Text()))
}

// computeHash returns the argon2id hash of password in the PHC string format, which includes the
// cost parameters and salt.
func (a argon2Params) computeHash(ctx context.Context, password string, salt []byte) (string, error) {
	if err := passwordHashSemaphore.Acquire(ctx, 1); err != nil {
		return "", err
	}
	defer passwordHashSemaphore.Release(1)
	key := argon2.IDKey([]byte(password), salt, a.iterations, a.memoryKiB, a.parallelism, 32)
	encode := base64.RawStdEncoding.EncodeToString
	return fmt.Sprintf(argon2PrefixFormat, a.memoryKiB, a.iterations, a.parallelism) + encode(salt) + "$" + encode(key), nil
}

// parsePasswordHash returns the cost parameters and salt of a PHC string. If hashed is malformed,
// it returns defaultArgon2Params and no salt.
func parsePasswordHash(hashed string) (argon2Params, []byte) {
	var a argon2Params
	var rest string
	if _, err := fmt.Sscanf(hashed, argon2PrefixFormat+"%s", &a.memoryKiB, &a.iterations, &a.parallelism, &rest); err != nil || a.iterations == 0 || a.parallelism == 0 {
		return defaultArgon2Params, nil
	}
	encoded, _, _ := strings.Cut(rest, "$")
	salt, _ := base64.RawStdEncoding.DecodeString(encoded) // a bad salt matches no password
	return a, salt
}

package certs

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"github.com/wardwire/wardwire/internal/platform/atomicfile"
)

// pkiFormatVersion is the version of the files in the data directory, and of signing requests.
const pkiFormatVersion = 1

// These paths are relative to the data directory. A private key is stored in the same file as its
// certificates, so that one atomic rename replaces both.
const (
	CABundleFileName   = "ca.crt"
	pkiDirectory       = "pki"
	formatVersionFile  = "pki/format"
	dataDirLockFile    = "pki/lock"
	serverKeyPairFile  = "pki/server.pem"
	extraHostnamesFile = "pki/hostnames" // the extraHostnames passed to JoinSite
	caKeyFileGlob      = "pki/ca-*.pem"
)

func formatCAKeyFileName(authorityID string) string {
	return strings.Replace(caKeyFileGlob, "*", authorityID, 1)
}

// dataDir is the path of a data directory. Code that writes a file must hold the directory's lock;
// reads need no lock, since every file is replaced atomically.
type dataDir string

func (d dataDir) resolvePath(name string) string {
	return filepath.Join(string(d), filepath.FromSlash(name))
}

// withLock calls f while holding the directory's exclusive file lock. The operating system releases
// the lock if the process exits.
func (d dataDir) withLock(ctx context.Context, f func() error) error {
	if err := os.MkdirAll(d.resolvePath(pkiDirectory), 0o700); err != nil {
		return fmt.Errorf("make the data directory: %w", err)
	}
	lock := flock.New(d.resolvePath(dataDirLockFile))
	if _, err := lock.TryLockContext(ctx, 10*time.Millisecond); err != nil {
		return fmt.Errorf("lock %s: %w", lock.Path(), err)
	}
	defer lock.Close()

	text, err := d.readFile(formatVersionFile)
	if errors.Is(err, fs.ErrNotExist) {
		err = errors.Join(d.writeFile(formatVersionFile, fmt.Appendln(nil, pkiFormatVersion)), atomicfile.SyncDir(string(d))) // also sync the entry of the new pki directory
	} else if err == nil {
		err = checkFormatVersion(text)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", d.resolvePath(formatVersionFile), err)
	}
	return f()
}

func checkFormatVersion(versionFileContents []byte) error {
	if found := strings.TrimSpace(string(versionFileContents)); found != strconv.Itoa(pkiFormatVersion) {
		return fmt.Errorf("the CA's files are in format %.20q and this version reads format %d; upgrade Wardwire", found, pkiFormatVersion)
	}
	return nil
}

func (d dataDir) readFile(name string) ([]byte, error) { return os.ReadFile(d.resolvePath(name)) }

// writeFile atomically replaces the file name in the data directory with data, and returns once
// data is on disk.
func (d dataDir) writeFile(name string, data []byte) error {
	if old, err := d.readFile(name); err == nil && bytes.Equal(old, data) {
		return nil
	}
	mode := fs.FileMode(0o600)
	if name == CABundleFileName {
		mode = 0o644
	}
	return atomicfile.WriteFile(d.resolvePath(name), data, mode)
}

// readCABundle returns the CA certificates in the data directory's ca.crt, or nil if that file does
// not exist.
func (d dataDir) readCABundle() (Chain, error) {
	text, err := d.readFile(CABundleFileName)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	bundle, err := ParseChain(text)
	if err != nil {
		return nil, d.newCorruptFileError(CABundleFileName, err)
	}
	return bundle, nil
}

// newCorruptFileError returns the error for the corrupt file name. The text of cause is included
// but cause is not wrapped, so that the failure is not classified as invalid user input.
func (d dataDir) newCorruptFileError(name string, cause error) error {
	return fmt.Errorf("%s is damaged; restore it from a backup: %s", d.resolvePath(name), cause.Error())
}

func (d dataDir) readCAKey(authorityID string) (*caKey, error) {
	return d.readCAKeyFile(formatCAKeyFileName(authorityID))
}

func (d dataDir) readCAKeyFile(name string) (*caKey, error) {
	text, err := d.readFile(name)
	if err != nil {
		return nil, err
	}
	key, err := parseCAKey(text, text)
	if err != nil {
		return nil, d.newCorruptFileError(name, err)
	}
	return key, nil
}

// readCAKeys returns every CA key in the directory, oldest first.
func (d dataDir) readCAKeys() ([]*caKey, error) {
	names, err := fs.Glob(os.DirFS(string(d)), caKeyFileGlob)
	if err != nil {
		return nil, err
	}
	keys := make([]*caKey, len(names))
	for i, name := range names {
		keys[i], err = d.readCAKeyFile(name)
		if err != nil {
			return nil, err
		}
	}
	slices.SortFunc(keys, func(a, b *caKey) int { return a.chain[0].NotBefore.Compare(b.chain[0].NotBefore) })
	return keys, nil
}

func (d dataDir) writeCAKey(k *caKey) error {
	text, err := encodePrivateKeyPEM(k.privateKey)
	if err != nil {
		return err
	}
	return d.writeFile(formatCAKeyFileName(k.getAuthorityID()), append(text, k.chain.PEM()...))
}

package certs

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/wardwire/wardwire/internal/platform/store"
)

// BackupFiles maps slash-separated file names to the contents that a backup needs from a data
// directory: ca.crt, and the CA's private keys, unencrypted.
type BackupFiles map[string][]byte

// ReadBackupFiles returns the CA bundle and private keys to back up. It fails unless directory
// holds every key that the site in db signs with, except those marked as lost.
func ReadBackupFiles(ctx context.Context, directory string, db store.RecordGetter) (BackupFiles, error) {
	d := dataDir(filepath.Clean(directory))
	trust, err := trustListRecords.Get(ctx, db, singletonRecordID)
	if err != nil {
		return nil, fmt.Errorf("read the site's CA: %w", err)
	}
	files := BackupFiles{formatVersionFile: fmt.Appendln(nil, pkiFormatVersion), CABundleFileName: trust.CABundle().PEM()}
	for _, a := range trust.Authorities {
		if a.IsSiteOwned() && !a.IsKeyLost {
			files[formatCAKeyFileName(a.ID)], err = d.readFile(formatCAKeyFileName(a.ID))
			if err != nil {
				return nil, fmt.Errorf("read the key of CA %s; back up from the host that holds it: %w", a.ID, err)
			}
		}
	}
	if _, _, err := files.parseBundleAndKeys(); err != nil {
		return nil, err
	}
	return files, nil
}

// RestoreBackupFiles writes files, as returned by ReadBackupFiles, to directory. Nothing is written
// if any of files is corrupt, or if directory belongs to another site.
func RestoreBackupFiles(ctx context.Context, directory string, files BackupFiles) error {
	bundle, keys, err := files.parseBundleAndKeys()
	if err != nil {
		return err
	}
	d := dataDir(filepath.Clean(directory))
	return d.withLock(ctx, func() error {
		existingBundle, err := d.readCABundle()
		if err != nil {
			return err
		}
		if existingBundle != nil && !slices.ContainsFunc(keys, func(k *caKey) bool {
			return d.hasCAKey(k.getAuthorityID()) || slices.ContainsFunc(existingBundle, k.chain[0].Equal)
		}) {
			return fmt.Errorf("%s has another CA; restore into an empty directory", d)
		}
		for _, key := range keys {
			if err := d.writeCAKey(key); err != nil {
				return err
			}
		}
		return d.writeFile(CABundleFileName, bundle.PEM())
	})
}

// parseBundleAndKeys decodes the bundle and keys in f. The names of key files are untrusted and ignored; a key's
// file name is derived from its contents.
func (f BackupFiles) parseBundleAndKeys() (bundle Chain, keys []*caKey, err error) {
	if err := checkFormatVersion(f[formatVersionFile]); err != nil {
		return nil, nil, err
	}
	if bundle, err = ParseChain(f[CABundleFileName]); err != nil {
		return nil, nil, fmt.Errorf("the CA's %s is damaged: %w", CABundleFileName, err)
	}
	for name, text := range f {
		if name == formatVersionFile || name == CABundleFileName {
			continue
		}
		key, err := parseCAKey(text, text)
		if err != nil {
			return nil, nil, fmt.Errorf("the CA's file %q is damaged: %w", name, err)
		}
		keys = append(keys, key)
	}
	if len(keys) == 0 {
		return nil, nil, fmt.Errorf("the CA's files hold no key")
	}
	return bundle, keys, nil
}

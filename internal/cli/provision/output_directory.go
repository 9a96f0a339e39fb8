package provision

import (
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/wardwire/wardwire/certs"
	"github.com/wardwire/wardwire/device"
	"github.com/wardwire/wardwire/internal/platform/atomicfile"
	"github.com/wardwire/wardwire/internal/vitals"
)

// pendingMarkerExtension is the extension of a marker file that is created before a device's
// credentials are requested, and removed once they are on disk. A leftover marker means that the
// device's files and certificate are from an interrupted run.
const pendingMarkerExtension = ".pending"

// An outputDirectory is the directory to which devices' credentials are written.
type outputDirectory struct {
	path                 string
	fileNamesByLowerCase map[string]string // file names, keyed by their lower-case form
}

// openOutputDirectory lists the files in dir, which need not exist.
func openOutputDirectory(dir string) (*outputDirectory, error) {
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("choose another --out: %w", err)
	}
	directory := &outputDirectory{path: dir, fileNamesByLowerCase: map[string]string{}}
	for _, e := range entries {
		directory.fileNamesByLowerCase[strings.ToLower(e.Name())] = e.Name()
	}
	return directory, nil
}

// writeCABundle creates the directory and writes bundle to ca.crt. It fails if an existing ca.crt
// belongs to another site.
func (directory *outputDirectory) writeCABundle(bundle []byte) error {
	path := filepath.Join(directory.path, certs.CABundleFileName)
	if old, err := os.ReadFile(path); err == nil {
		existingCAs, _ := certs.ParseChain(old) // an unparsable file counts as another site's
		siteCAs, err := certs.ParseChain(bundle)
		if err != nil {
			return err
		}
		if !slices.ContainsFunc(existingCAs, func(c *x509.Certificate) bool { return slices.ContainsFunc(siteCAs, c.Equal) }) {
			return fmt.Errorf("%s holds no CA that this site trusts; remove it, or choose another --out", path)
		}
	}
	err := os.MkdirAll(directory.path, 0o700)
	if err == nil {
		err = directory.replaceFile(certs.CABundleFileName, bundle, 0o644)
	}
	if err != nil {
		return fmt.Errorf("cannot write there; choose another --out: %w", err)
	}
	return nil
}

// A deviceFileState says which of one device's files exist in an outputDirectory.
type deviceFileState struct{ hasAnyFile, hasAllFiles, hasPendingMarker bool }

// reserveFileNames reserves the file names of device id, and reports which files exist. It rejects
// names that differ only in case, since the directory may be copied to a case-insensitive file
// system.
func (directory *outputDirectory) reserveFileNames(id string, extensions []string) (deviceFileState, error) {
	if !vitals.IsValidID(id) {
		return deviceFileState{}, fmt.Errorf("%.80q cannot be a device's id: use "+vitals.IDRule, id)
	}
	stem, files := device.FileStem(id), deviceFileState{hasAllFiles: true}
	for _, extension := range slices.Concat(extensions, []string{pendingMarkerExtension, ""}) {
		name := stem + extension
		if extension == "" {
			name = stem + "/" // not a file name: it marks a reservation in this run
		}
		existing, found := directory.fileNamesByLowerCase[strings.ToLower(name)]
		switch {
		case found && existing != name:
			return deviceFileState{}, fmt.Errorf("%s differs only in case from %s, so their files could overwrite each other; choose another id or --out", id, strings.TrimSuffix(existing, "/"))
		case extension == "":
			directory.fileNamesByLowerCase[strings.ToLower(name)] = name
		case extension == pendingMarkerExtension:
			files.hasPendingMarker = found
		default:
			files.hasAnyFile = files.hasAnyFile || found
			files.hasAllFiles = files.hasAllFiles && found
		}
	}
	return files, nil
}

// ListDevicesWithPendingMarker returns the ids of the devices whose credential issuance into dir
// was interrupted. The server may already have issued their certificates, in which case it no
// longer lists those devices as expiring.
func ListDevicesWithPendingMarker(dir string) (ids []string, err error) {
	directory, err := openOutputDirectory(dir)
	if err != nil {
		return nil, err
	}
	for _, name := range directory.fileNamesByLowerCase {
		stem, isPending := strings.CutSuffix(name, pendingMarkerExtension)
		// device.FileStem uses + both to replace a colon and to prefix a reserved name, so both
		// decodings of the file name are tried.
		for _, id := range []string{stem, strings.TrimPrefix(stem, "+")} {
			id = strings.ReplaceAll(id, "+", ":")
			if isPending && vitals.IsValidID(id) && device.FileStem(id) == stem {
				ids = append(ids, id)
				break
			}
		}
	}
	return ids, nil
}

func (directory *outputDirectory) createPendingMarker(id string) error {
	return os.WriteFile(filepath.Join(directory.path, device.FileStem(id)+pendingMarkerExtension), nil, 0o600)
}

func (directory *outputDirectory) removePendingMarker(id string) error {
	return os.Remove(filepath.Join(directory.path, device.FileStem(id)+pendingMarkerExtension))
}

// replaceFile atomically writes data, with permissions mode, to the file called name in the
// directory. The caller must sync the directory.
func (directory *outputDirectory) replaceFile(name string, data []byte, mode fs.FileMode) error {
	return atomicfile.WriteFileWithoutDirSync(filepath.Join(directory.path, name), data, mode)
}

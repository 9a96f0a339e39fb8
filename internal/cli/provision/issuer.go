package provision

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/wardwire/wardwire/certs"
	"github.com/wardwire/wardwire/device"
	"github.com/wardwire/wardwire/internal/cli/apiclient"
	"github.com/wardwire/wardwire/internal/domain/fleet"
	"github.com/wardwire/wardwire/internal/platform/atomicfile"
)

// A CredentialFormat is the file format in which a device's credentials are written.
type CredentialFormat string

// Each CredentialFormat selects the files that a CredentialIssuer writes for a device. ID stands
// for the device's id.
const (
	FormatPEM            CredentialFormat = "pem"   // ID.crt and ID.key
	FormatPKCS12         CredentialFormat = "p12"   // ID.p12
	FormatEnrolmentToken CredentialFormat = "token" // ID.token, with which the device enrols itself
	FormatNone           CredentialFormat = "none"  // nothing, as for a device behind a gateway
)

const (
	// devicesPerRequest is the maximum number of devices whose certificates or enrolment tokens are
	// requested in one API call.
	devicesPerRequest = 500
	// maxConcurrentFileWrites limits how many devices' files are written at once.
	maxConcurrentFileWrites = 32
)

// IssuerOptions configures which files a CredentialIssuer writes, and where.
type IssuerOptions struct {
	OutputDirectory        string
	Format                 CredentialFormat
	PKCS12Password         string        // encrypts the FormatPKCS12 files
	EnrolmentTokenLifetime time.Duration // how long a FormatEnrolmentToken token is valid
	CSR                    []byte        // if set, the device keeps its key, and only ID.crt is written
	ReplaceExisting        bool          // replace existing credentials
	DryRun                 bool          // write nothing; only CheckDeviceFiles will be called
}

// A CredentialIssuer requests credentials for registered devices, and writes them to a directory.
// Keys are generated locally and never sent. After an interrupted run, a second run issues
// credentials to exactly the devices that lack working files.
type CredentialIssuer struct {
	IssuerOptions
	api               *apiclient.Client
	directory         *outputDirectory
	caBundle          []byte
	fileStateByDevice map[string]deviceFileState
}

// NewIssuer returns a CredentialIssuer. It fails if o is invalid or the output directory is not
// writable, so that a command fails before it registers any device.
func NewIssuer(ctx context.Context, api *apiclient.Client, o IssuerOptions) (*CredentialIssuer, error) {
	switch {
	case o.Format == FormatPKCS12 && o.PKCS12Password == "":
		return nil, errors.New("a PKCS#12 file needs a password: set WARDWIRE_P12_PASSWORD")
	case o.CSR != nil && o.Format != FormatPEM:
		return nil, errors.New("with --csr the key stays with the device, so the format must be pem")
	case o.CSR != nil:
		if _, err := certs.ParseCSR(o.CSR); err != nil {
			return nil, err
		}
	}
	directory, err := openOutputDirectory(o.OutputDirectory)
	if err != nil {
		return nil, err
	}
	var ca struct{ Bundle string }
	if err := api.Do(ctx, http.MethodGet, "/ca", nil, &ca); err != nil {
		return nil, err
	}
	is := &CredentialIssuer{IssuerOptions: o, api: api, directory: directory, caBundle: []byte(ca.Bundle), fileStateByDevice: map[string]deviceFileState{}}
	if o.DryRun || o.Format == FormatNone {
		return is, nil
	}
	return is, directory.writeCABundle(is.caBundle)
}

// FileExtensions returns the extensions of the files that are written for each device.
func (is *CredentialIssuer) FileExtensions() []string {
	switch {
	case is.CSR != nil:
		return []string{".crt"}
	case is.Format == FormatPEM:
		return []string{".crt", ".key"}
	case is.Format == FormatNone:
		return nil
	}
	return []string{"." + string(is.Format)}
}

// CheckDeviceFiles returns an error if writing the credentials of device id would overwrite
// unrelated files. Existing files named for id are accepted only if ReplaceExisting is set or this
// site may have issued them, as inferred from a pending marker, isNewDevice and hasCertificate.
func (is *CredentialIssuer) CheckDeviceFiles(id string, isNewDevice, hasCertificate bool) error {
	if is.Format == FormatNone {
		return nil
	}
	files, err := is.directory.reserveFileNames(id, is.FileExtensions())
	if err != nil {
		return err
	}
	ownsFiles := files.hasPendingMarker || is.ReplaceExisting || files.hasAllFiles && (hasCertificate || is.Format == FormatEnrolmentToken && !isNewDevice)
	if files.hasAnyFile && !ownsFiles {
		return fmt.Errorf("%s already has a file named for %s, which would be lost; move it, choose another --out, or replace it with `wardwire device renew`", is.OutputDirectory, id)
	}
	is.fileStateByDevice[id] = files
	return nil
}

// IssueDeviceCredentials writes credentials for deviceIDs, which must have passed CheckDeviceFiles,
// and calls onResult for each device. Unless ReplaceExisting is set, a device that already has its
// files, or a valid certificate that was written elsewhere, is reported as unchanged.
func (is *CredentialIssuer) IssueDeviceCredentials(ctx context.Context, deviceIDs []string, onResult func(fleet.ItemResult)) error {
	var idsToIssue []string
	for _, id := range deviceIDs {
		if files := is.fileStateByDevice[id]; is.Format == FormatNone || files.hasAllFiles && !files.hasPendingMarker && !is.ReplaceExisting {
			onResult(fleet.ItemResult{DeviceID: id, Status: fleet.ItemStatusUnchanged})
		} else {
			idsToIssue = append(idsToIssue, id)
		}
	}
	for batch := range slices.Chunk(idsToIssue, devicesPerRequest) {
		results, err := is.issueCredentialBatch(ctx, batch)
		if err != nil {
			return fmt.Errorf("%w; run the same command again to finish", err)
		}
		for _, r := range results {
			onResult(r.ItemResult)
		}
	}
	return nil
}

func (is *CredentialIssuer) issueCredentialBatch(ctx context.Context, ids []string) ([]fleet.TokenResult, error) {
	keys, orders := make([][]byte, len(ids)), make([]fleet.CertificateRequest, len(ids))
	err := is.forEachDeviceThenSync(ids, func(i int, id string) (err error) {
		csr := is.CSR
		if csr == nil && is.Format != FormatEnrolmentToken {
			keys[i], csr, err = certs.GenerateKeyAndCSR(id)
			if err != nil {
				return err
			}
		}
		orders[i] = fleet.CertificateRequest{DeviceID: id, CSR: string(csr), ForceReissue: is.ReplaceExisting || is.fileStateByDevice[id].hasPendingMarker}
		return is.directory.createPendingMarker(id)
	})
	if err != nil {
		return nil, err
	}

	path, request := "/fleet/certificates", map[string]any{"orders": orders}
	if is.Format == FormatEnrolmentToken {
		path, request = fmt.Sprintf("/fleet/tokens?seconds=%.0f", is.EnrolmentTokenLifetime.Seconds()), map[string]any{"devices": ids}
	}
	var response struct{ Items []fleet.TokenResult }
	if err := is.api.Do(ctx, http.MethodPost, path, request, &response); err != nil {
		return nil, err
	}
	if len(response.Items) != len(ids) {
		return nil, fmt.Errorf("the server answered for %d devices of %d", len(response.Items), len(ids))
	}
	if err := is.forEachDeviceThenSync(ids, func(i int, id string) error { return is.writeDeviceFiles(id, keys[i], response.Items[i]) }); err != nil {
		return nil, err
	}
	return response.Items, is.forEachDeviceThenSync(ids, func(i int, id string) error {
		if response.Items[i].Status == fleet.ItemStatusFailed && is.fileStateByDevice[id].hasPendingMarker {
			return nil // keep the marker of the earlier, interrupted run
		}
		return is.directory.removePendingMarker(id)
	})
}

// forEachDeviceThenSync calls f concurrently for each of ids, and then syncs the output directory.
func (is *CredentialIssuer) forEachDeviceThenSync(ids []string, f func(i int, id string) error) error {
	var group errgroup.Group
	group.SetLimit(maxConcurrentFileWrites)
	for i, id := range ids {
		group.Go(func() error { return f(i, id) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return atomicfile.SyncDir(is.OutputDirectory)
}

func (is *CredentialIssuer) writeDeviceFiles(id string, key []byte, r fleet.TokenResult) error {
	const private, public fs.FileMode = 0o600, 0o644
	stem := device.FileStem(id)
	switch {
	case r.Status != fleet.ItemStatusDone:
		return nil
	case is.Format == FormatEnrolmentToken:
		return is.directory.replaceFile(stem+".token", []byte(r.Secret+"\n"), private)
	case is.Format == FormatPKCS12:
		packed, err := certs.EncodePKCS12(key, r.Certificate.Chain.PEM(), is.caBundle, is.PKCS12Password)
		if err != nil {
			return err
		}
		return is.directory.replaceFile(stem+".p12", packed, private)
	case key != nil:
		if err := is.directory.replaceFile(stem+".key", key, private); err != nil {
			return err
		}
	}
	return is.directory.replaceFile(stem+".crt", r.Certificate.Chain.PEM(), public)
}

package fleet

import (
	"context"
	"errors"
	"slices"

	"github.com/wardwire/wardwire/certs"
	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
)

const (
	// MaxDevicesPerBatch is the maximum number of items in one call of AddDevices or IssueCertificates.
	MaxDevicesPerBatch = 10_000

	// maxItemsPerCommit keeps a batch's commits small, since a large commit would delay a later
	// revocation in the store's change log.
	maxItemsPerCommit = 250
)

// BatchItemStatus says whether a batch operation applied, skipped or rejected one item, or would do
// so in a dry run.
type BatchItemStatus string

// The values of ItemResult.Status: the item was applied, needed no change, or was rejected.
const (
	ItemStatusDone      BatchItemStatus = "done"
	ItemStatusUnchanged BatchItemStatus = "unchanged" // there was nothing to do
	ItemStatusFailed    BatchItemStatus = "failed"
)

// ItemResult is the outcome for one device of a batch operation, such as AddDevices or
// IssueCertificates.
type ItemResult struct {
	DeviceID     string             `json:"device"`
	Status       BatchItemStatus    `json:"status" enum:"done,unchanged,failed"`
	ErrorMessage string             `json:"error,omitempty"`
	Certificate  *IssuedCertificate `json:"issued,omitempty"`
}

// recordOutcome sets r.Status to status. If err is a user-facing apperr.Error, it marks r as failed
// with that message and returns nil. Any other err is returned.
func (r *ItemResult) recordOutcome(status BatchItemStatus, err error) error {
	*r = ItemResult{DeviceID: r.DeviceID, Status: status}
	if _, isUserError := errors.AsType[*apperr.Error](err); !isUserError {
		return err
	}
	r.Status = ItemStatusFailed
	r.ErrorMessage = err.Error()
	return nil
}

// deviceBatch tracks the results of a list of items, each of which names a device.
type deviceBatch struct {
	results        []ItemResult
	indexByDevice  map[string]int // index of the first item that names each device
	pendingIndexes []int          // indexes of the items that are not duplicates
}

func newDeviceBatch[T any](items []T, getDeviceID func(T) string) (*deviceBatch, error) {
	if len(items) > MaxDevicesPerBatch {
		return nil, apperr.Invalid.New("batch_too_large", "a batch holds at most {max} items; send the rest in another", MaxDevicesPerBatch)
	}
	b := &deviceBatch{results: make([]ItemResult, len(items)), indexByDevice: map[string]int{}}
	for i, item := range items {
		id := getDeviceID(item)
		b.results[i] = ItemResult{DeviceID: id, Status: ItemStatusFailed, ErrorMessage: "the batch stopped before this item was confirmed; send it again"}
		if _, repeat := b.indexByDevice[id]; repeat && id != "" {
			b.results[i].ErrorMessage = "an earlier item names the same device"
			continue
		}
		b.indexByDevice[id], b.pendingIndexes = i, append(b.pendingIndexes, i)
	}
	return b, nil
}

var errDryRunRollback = errors.New("dry run")

// runInChunks splits b.pendingIndexes into chunks of maxItemsPerCommit, and calls processChunk for
// each in a transaction that has already read the chunk's devices. If dryRun is true nothing is
// committed.
func (b *deviceBatch) runInChunks(ctx context.Context, db store.RecordStore, dryRun bool, processChunk func(tx *store.Tx, chunk []int) error) ([]ItemResult, error) {
	for chunk := range slices.Chunk(b.pendingIndexes, maxItemsPerCommit) {
		var ids []string
		before := make([]ItemResult, len(chunk))
		for n, i := range chunk {
			before[n] = b.results[i]
			if vitals.IsValidID(before[n].DeviceID) {
				ids = append(ids, before[n].DeviceID)
			}
		}
		err := store.RunTransaction(ctx, db, func(tx *store.Tx) error {
			if _, err := tx.Get(ctx, deviceRecords.Name, ids...); err != nil {
				return err
			}
			if err := processChunk(tx, chunk); err != nil || !dryRun {
				return err
			}
			return errDryRunRollback
		})
		if err != nil && !errors.Is(err, errDryRunRollback) {
			for n, i := range chunk {
				b.results[i] = before[n]
			}
			return b.results, err
		}
	}
	return b.results, nil
}

// AddDevices adds devices, and returns a result for each, in order. An invalid item does not stop
// the others. An existing device that matches its item is left unchanged, so a batch can be run
// again. A gateway may be anywhere in the batch. If the store fails part-way, the results are
// returned with the error.
func (f *Fleet) AddDevices(ctx context.Context, items []DeviceDetails, dryRun bool) ([]ItemResult, error) {
	b, err := newDeviceBatch(items, func(d DeviceDetails) string { return d.ID })
	if err != nil {
		return nil, err
	}
	b.sortGatewaysFirst(items)
	return b.runInChunks(ctx, f.db, dryRun, func(tx *store.Tx, chunk []int) error {
		for _, i := range chunk {
			if g, listed := b.indexByDevice[items[i].GatewayID]; dryRun && listed && b.results[g].Status == ItemStatusDone {
				deviceRecords.Put(tx, Device{DeviceDetails: items[g]}) // simulates an earlier chunk's commit
			}
			if err := b.results[i].recordOutcome(addDeviceIfAbsent(ctx, tx, items[i])); err != nil {
				return err
			}
		}
		return nil
	})
}

func (b *deviceBatch) sortGatewaysFirst(items []DeviceDetails) {
	ordered, visited := make([]int, 0, len(b.pendingIndexes)), make([]bool, len(items))
	var visit func(i int)
	visit = func(i int) {
		if visited[i] {
			return
		}
		visited[i] = true
		if g, listed := b.indexByDevice[items[i].GatewayID]; listed {
			visit(g)
		}
		ordered = append(ordered, i)
	}
	for _, i := range b.pendingIndexes {
		visit(i)
	}
	b.pendingIndexes = ordered
}

func addDeviceIfAbsent(ctx context.Context, tx *store.Tx, item DeviceDetails) (BatchItemStatus, error) {
	if err := item.validate(); err != nil {
		return ItemStatusFailed, err
	}
	old, err := deviceRecords.GetOrZero(ctx, tx, item.ID)
	if err != nil {
		return ItemStatusFailed, err
	}
	if old.ID == "" {
		return ItemStatusDone, putDeviceIfReferencesExist(ctx, tx, Device{DeviceDetails: item, AddedAt: vitals.Now()})
	}
	if item.ConflictsWith(old.DeviceDetails) {
		return ItemStatusFailed, apperr.Conflict.New("device_exists_with_other_details", "device {device:q} exists with another gateway, model, ward or label; change the device instead", item.ID)
	}
	return ItemStatusUnchanged, nil
}

// CertificateRequest asks IssueCertificates for one device's certificate, for the key in a CSR.
type CertificateRequest struct {
	DeviceID     string `json:"device"`
	CSR          string `json:"csr" doc:"A certificate request, as PEM."`
	ForceReissue bool   `json:"reissue,omitempty" doc:"Issue even if the device has a certificate that is in date."`
}

// IssueCertificates issues a certificate for each of requests, and returns a result for each, as
// AddDevices does. A device with an unexpired certificate is left unchanged unless its request sets
// ForceReissue. A request for a revoked device fails, so that resubmitting an old batch cannot
// reinstate a stolen device.
func (f *Fleet) IssueCertificates(ctx context.Context, requests []CertificateRequest, dryRun bool) ([]ItemResult, error) {
	b, err := newDeviceBatch(requests, func(o CertificateRequest) string { return o.DeviceID })
	if err != nil {
		return nil, err
	}
	return b.runInChunks(ctx, f.db, dryRun, func(tx *store.Tx, chunk []int) error {
		var clients []certs.ClientCertRequest
		for _, i := range chunk {
			key, err := parseKeyIfCertificateNeeded(ctx, tx, requests[i])
			status := ItemStatusUnchanged
			if key != nil {
				status, clients = ItemStatusDone, append(clients, certs.ClientCertRequest{CommonName: requests[i].DeviceID, PublicKey: key})
			}
			if err := b.results[i].recordOutcome(status, err); err != nil {
				return err
			}
		}
		if dryRun {
			return nil
		}
		chains, issuer, err := f.pki.IssueClientCerts(ctx, clients...)
		if err != nil {
			return err
		}
		for n, chain := range chains {
			d, err := GetDevice(ctx, tx, clients[n].CommonName)
			if err != nil {
				return err
			}
			b.results[b.indexByDevice[d.ID]].Certificate = new(recordCertificate(tx, &d, chain, issuer))
			deviceRecords.Put(tx, d)
		}
		return nil
	})
}

// parseKeyIfCertificateNeeded returns the public key in request.CSR, or nil if the request's device
// needs no certificate.
func parseKeyIfCertificateNeeded(ctx context.Context, tx *store.Tx, request CertificateRequest) (certs.PublicKey, error) {
	if status, err := checkCertificateNeeded(ctx, tx, request.DeviceID, request.ForceReissue); status != ItemStatusDone {
		return nil, err
	}
	return certs.ParseCSR([]byte(request.CSR))
}

// checkCertificateNeeded returns ItemStatusDone if a batch should issue a certificate to deviceID,
// and ItemStatusUnchanged if the device has a valid one and reissue is false. It returns an error
// if the device is unknown or revoked.
func checkCertificateNeeded(ctx context.Context, tx *store.Tx, deviceID string, reissue bool) (BatchItemStatus, error) {
	switch d, err := GetDevice(ctx, tx, deviceID); {
	case err != nil:
		return ItemStatusFailed, err
	case d.RevokedAt != 0:
		return ItemStatusFailed, apperr.Conflict.New("device_revoked", "device {device:q} is revoked; reinstate it first", d.ID)
	case d.CertExpiresAt > vitals.Now() && !reissue:
		return ItemStatusUnchanged, nil
	default:
		deviceRecords.Put(tx, d) // makes a concurrent revocation conflict with this transaction
		return ItemStatusDone, nil
	}
}

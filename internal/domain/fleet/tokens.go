package fleet

import (
	"context"
	"crypto/rand"
	"time"

	"github.com/wardwire/wardwire/certs"
	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
)

// EnrolmentToken lets one device enrol once. Only a hash of its secret is stored.
type EnrolmentToken struct {
	DeviceID  string      `json:"device"`
	Secret    string      `json:"token"`
	ExpiresAt vitals.Time `json:"expires"`
}

type enrolmentTokenRecord struct {
	DeviceID   string      `json:"device"`
	SecretHash string      `json:"hash"`
	ExpiresAt  vitals.Time `json:"expires"`
}

var enrolmentTokenRecords = store.Collection[enrolmentTokenRecord]{Name: "enrolments", GetID: func(e enrolmentTokenRecord) string { return e.DeviceID }}

// NewEnrolmentToken creates an enrolment token for deviceID that expires after lifetime, and
// invalidates the device's previous token. Enrolling with the token reinstates a revoked device.
func (f *Fleet) NewEnrolmentToken(ctx context.Context, deviceID string, lifetime time.Duration) (EnrolmentToken, error) {
	if err := validateTokenLifetime(lifetime); err != nil {
		return EnrolmentToken{}, err
	}
	var t EnrolmentToken
	_, err := f.updateDevice(ctx, deviceID, func(tx *store.Tx, _ *Device) error {
		_, err := enrolmentTokenRecords.GetOrZero(ctx, tx, deviceID)
		t = putEnrolmentToken(tx, deviceID, lifetime)
		return err
	})
	if err != nil {
		return EnrolmentToken{}, err
	}
	return t, nil
}

func validateTokenLifetime(lifetime time.Duration) error {
	if lifetime <= 0 || lifetime > 90*24*time.Hour {
		return apperr.Invalid.New("enrolment_token_lifetime", "an enrolment token lasts for up to 90 days")
	}
	return nil
}

// putEnrolmentToken creates a token and replaces the device's enrolment record, which tx must have read.
func putEnrolmentToken(tx *store.Tx, deviceID string, lifetime time.Duration) EnrolmentToken {
	t := EnrolmentToken{DeviceID: deviceID, Secret: rand.Text(), ExpiresAt: vitals.Now().Add(lifetime)}
	enrolmentTokenRecords.Put(tx, enrolmentTokenRecord{DeviceID: deviceID, SecretHash: certs.ComputeSHA256Hex([]byte(t.Secret)), ExpiresAt: t.ExpiresAt})
	return t
}

// A TokenResult is the outcome for one device of Fleet.NewEnrolmentTokens, with the token if one
// was created.
type TokenResult struct {
	ItemResult
	Secret    string      `json:"token,omitempty"`
	ExpiresAt vitals.Time `json:"expires,omitzero"`
}

// NewEnrolmentTokens creates an enrolment token for each of deviceIDs, and returns a result for
// each. A device with an unexpired certificate gets no token, and the item of a revoked device
// fails.
func (f *Fleet) NewEnrolmentTokens(ctx context.Context, deviceIDs []string, lifetime time.Duration) ([]TokenResult, error) {
	if err := validateTokenLifetime(lifetime); err != nil {
		return nil, err
	}
	b, err := newDeviceBatch(deviceIDs, func(id string) string { return id })
	if err != nil {
		return nil, err
	}
	tokens := make([]TokenResult, len(deviceIDs))
	results, err := b.runInChunks(ctx, f.db, false, func(tx *store.Tx, chunk []int) error {
		var eligibleIDs []string
		for _, i := range chunk {
			status, err := checkCertificateNeeded(ctx, tx, deviceIDs[i], false)
			if err := b.results[i].recordOutcome(status, err); err != nil {
				return err
			}
			if status == ItemStatusDone {
				eligibleIDs = append(eligibleIDs, deviceIDs[i])
			}
		}
		_, err := enrolmentTokenRecords.GetMany(ctx, tx, eligibleIDs...)
		for _, id := range eligibleIDs {
			t := putEnrolmentToken(tx, id, lifetime)
			tokens[b.indexByDevice[id]] = TokenResult{Secret: t.Secret, ExpiresAt: t.ExpiresAt}
		}
		return err
	})
	for i, result := range results {
		if result.Status != ItemStatusDone {
			tokens[i] = TokenResult{}
		}
		tokens[i].ItemResult = result
	}
	return tokens, err
}

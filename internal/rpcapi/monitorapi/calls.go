package monitorapi

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/rpc"
	"github.com/wardwire/wardwire/internal/vitals"
)

const monitorRPCTimeout = 3 * time.Second

// Method is the RPC method that the active monitor serves. Request.Op selects the operation.
var Method = rpc.Method[Request, Reply]{Name: "monitor", Timeout: monitorRPCTimeout}

// ErrNoMonitor means that no monitor answered within the timeout, or that the monitor failed
// temporarily. Every call is safe to repeat.
var ErrNoMonitor = errors.New("no monitor is answering")

// An Operation identifies what a Request asks the monitor to do.
type Operation string

// These are the values of Request.Op. Client has an exported method for each, except
// OpRenewWatchLease, which it sends automatically.
const (
	OpGetBoardSnapshot        Operation = "snapshot"
	OpRenewWatchLease         Operation = "renew" // keep broadcasting a ward, and send a batch now
	OpSyncCache               Operation = "sync"
	OpListAlerts              Operation = "alerts"
	OpFindUnlinkedDevices     Operation = "unclaimed"
	OpAcknowledgeAlert        Operation = "acknowledge"
	OpPauseAlert              Operation = "pause"
	OpSetPatientAway          Operation = "away"
	OpDismissUnassignedDevice Operation = "dismiss"
)

// A Request is the body of an RPC call to the active monitor. Op selects the operation, and the
// other fields are its arguments.
type Request struct {
	Op           Operation     `json:"op"`
	WardID       string        `json:"ward,omitempty"`
	PatientID    string        `json:"patient,omitempty"`
	DeviceID     string        `json:"device,omitempty"`
	AlertID      string        `json:"alert,omitempty"`
	AlertIDs     []string      `json:"alert_ids,omitempty"`
	Note         string        `json:"note,omitempty"`
	Actor        Actor         `json:"by,omitzero"`
	AwayDuration time.Duration `json:"for,omitempty"`
	AlertQuery   AlertQuery    `json:"alerts,omitzero"`
	DeviceIDs    []string      `json:"devices,omitempty"`
}

// An AlertQuery selects open alerts. The zero value selects them all.
type AlertQuery struct {
	WardIDs      []string `json:"wards,omitempty"`
	AfterSortKey string   `json:"after,omitempty"` // the UrgencySortKey of the last alert of the previous page
	Limit        int      `json:"limit,omitempty"`
}

// A Reply is the active monitor's response to a Request. Which fields are set depends on
// Request.Op.
type Reply struct {
	SnapshotStreamPosition StreamPosition  `json:"position,omitzero"` // position of the last batch that the snapshot includes
	BoardSnapshotJSON      json.RawMessage `json:"snapshot,omitempty"`
	Alerts                 []alerts.Alert  `json:"alerts,omitempty"`

	UnlinkedReadingTimes map[string]vitals.Time `json:"unclaimed,omitempty"`
}

// An Actor identifies the user who acts on an alert or a patient, and the wards on which that user
// may act.
type Actor struct {
	DisplayName      string   `json:"name"`            // the name that screens display
	PermittedWardIDs []string `json:"wards,omitempty"` // the wards on which they may act; empty means all

	// DisplayedRaisedAt is the RaisedAt of the alert as it was displayed to the actor, or 0. The
	// monitor rejects the call if the alert has been raised again since that time.
	DisplayedRaisedAt vitals.Time `json:"saw,omitzero"`
}

// CanActOnWard reports whether the actor may act on the patients of wardID. An empty
// PermittedWardIDs permits every ward.
func (a Actor) CanActOnWard(wardID string) bool {
	return len(a.PermittedWardIDs) == 0 || slices.Contains(a.PermittedWardIDs, wardID)
}

// WaitForCacheSync returns once the monitor has applied every change to patients, links and limits that was
// committed before the call.
func (f *Client) WaitForCacheSync(ctx context.Context) error {
	_, err := f.callMonitor(ctx, Request{Op: OpSyncCache})
	return err
}

// GetSnapshot returns a ward's board as it is now.
func (f *Client) GetSnapshot(ctx context.Context, ward string) (BoardSnapshot, error) {
	var snapshot BoardSnapshot
	batch, err := f.fetchSnapshot(ctx, ward)
	if err == nil {
		err = json.Unmarshal(batch.Events[0].Data, &snapshot)
	}
	return snapshot, err
}

// ListOpenAlerts returns the open alerts that q selects, most urgent first.
func (f *Client) ListOpenAlerts(ctx context.Context, q AlertQuery) ([]alerts.Alert, error) {
	reply, err := f.callMonitor(ctx, Request{Op: OpListAlerts, AlertQuery: q})
	return reply.Alerts, err
}

// FindUnlinkedDevices returns the time of the newest reading of each of deviceIDs whose newest
// reading is linked to no patient. The monitor remembers an unlinked device for a day.
func (f *Client) FindUnlinkedDevices(ctx context.Context, deviceIDs []string) (map[string]vitals.Time, error) {
	reply, err := f.callMonitor(ctx, Request{Op: OpFindUnlinkedDevices, DeviceIDs: deviceIDs})
	return reply.UnlinkedReadingTimes, err
}

// AcknowledgeAlert silences the open alert alertID until its condition worsens. It returns the
// updated alert once the acknowledgement is on disk. If several users acknowledge, the first
// remains recorded.
func (f *Client) AcknowledgeAlert(ctx context.Context, alertID string, actor Actor) (alerts.Alert, error) {
	return f.sendAlertAction(ctx, Request{Op: OpAcknowledgeAlert, AlertID: alertID, Actor: actor})
}

// PauseAlert silences the open alert alertID for two minutes, or until its condition worsens, and
// returns the updated alert.
func (f *Client) PauseAlert(ctx context.Context, alertID string, actor Actor) (alerts.Alert, error) {
	return f.sendAlertAction(ctx, Request{Op: OpPauseAlert, AlertID: alertID, Actor: actor})
}

// SetPatientAway suppresses a patient's technical alerts for duration, which is at most 12 hours. A
// duration of 0 means that the patient is back.
func (f *Client) SetPatientAway(ctx context.Context, patientID string, duration time.Duration, actor Actor) error {
	_, err := f.callMonitor(ctx, Request{Op: OpSetPatientAway, PatientID: patientID, AwayDuration: duration, Actor: actor})
	return err
}

// DismissUnassignedDevice ends the alerts of deviceID on the ward wardID. It is for a device that
// has neither a patient link nor a ward.OrphanedDevice record. The caller must check the user's
// access to the ward.
func (f *Client) DismissUnassignedDevice(ctx context.Context, wardID, deviceID string) error {
	_, err := f.callMonitor(ctx, Request{Op: OpDismissUnassignedDevice, WardID: wardID, DeviceID: deviceID})
	return err
}

func (f *Client) sendAlertAction(ctx context.Context, r Request) (alerts.Alert, error) {
	reply, err := f.callMonitor(ctx, r)
	if err != nil {
		return alerts.Alert{}, err
	}
	if len(reply.Alerts) != 1 {
		return alerts.Alert{}, fmt.Errorf("the monitor answered %s with %d alerts", r.Op, len(reply.Alerts))
	}
	return reply.Alerts[0], nil
}

// callMonitor sends r and returns the reply. The error is an *apperr.Error for an invalid request,
// and otherwise wraps ErrNoMonitor.
func (f *Client) callMonitor(ctx context.Context, r Request) (Reply, error) {
	reply, err := Method.Call(ctx, f.broker, r)
	if _, isUserError := errors.AsType[*apperr.Error](err); err != nil && !isUserError {
		err = fmt.Errorf("%w: %w", ErrNoMonitor, err)
	}
	return reply, err
}

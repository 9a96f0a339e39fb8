package monitorapi

import (
	"context"

	"github.com/wardwire/wardwire/internal/domain/alerts"
)

// These values of Request.Op record how an alert was answered.
const (
	OpAcceptAlert         Operation = "accept"
	OpMarkAlertsEscalated Operation = "escalated"
)

// AcknowledgeAlertWithNote is like AcknowledgeAlert, and also adds note, unless it is blank, to the
// alert's history.
func (f *Client) AcknowledgeAlertWithNote(ctx context.Context, alertID, note string, actor Actor) (alerts.Alert, error) {
	return f.sendAlertAction(ctx, Request{Op: OpAcknowledgeAlert, AlertID: alertID, Note: note, Actor: actor})
}

// AcceptAlert records that actor is attending to the open alert alertID, which stops its
// escalation. It returns the updated alert once the acceptance is on disk.
func (f *Client) AcceptAlert(ctx context.Context, alertID string, actor Actor) (alerts.Alert, error) {
	return f.sendAlertAction(ctx, Request{Op: OpAcceptAlert, AlertID: alertID, Actor: actor})
}

// MarkAlertsEscalated sets HasEscalated on each of alertIDs that the monitor holds.
func (f *Client) MarkAlertsEscalated(ctx context.Context, alertIDs []string) error {
	_, err := f.callMonitor(ctx, Request{Op: OpMarkAlertsEscalated, AlertIDs: alertIDs})
	return err
}

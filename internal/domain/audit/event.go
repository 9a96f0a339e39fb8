// Package audit records who changed what, and who read which patient's data.
//
// A Recorder sends events through the queue to a writer, which appends them to the Log. Each
// entry's hash includes the previous hash, so one Checkpoint verifies all entries up to it. A
// database administrator could recompute the hashes, so a CheckpointStore keeps checkpoints outside
// the database.
package audit

import (
	"github.com/wardwire/wardwire/internal/platform/truncate"
	"github.com/wardwire/wardwire/internal/vitals"
)

// maxTextFieldBytes limits the size of each text field of an Event.
const maxTextFieldBytes = 1000

// An Outcome is the result of an audited request.
type Outcome string

// The values of Event.Outcome, which say whether the audited action was started, completed, refused
// or failed.
const (
	OutcomeBegun   Outcome = "begun" // a change is starting; a second event follows unless the process dies
	OutcomeDone    Outcome = "done"
	OutcomeRefused Outcome = "refused" // the caller was unauthenticated or unauthorized
	OutcomeFailed  Outcome = "failed"  // a change may or may not have been made
)

// An Event is the audit record of one attempted or completed action.
type Event struct {
	ID                  string      `json:"id"`
	Time                vitals.Time `json:"time"`
	Actor               string      `json:"actor,omitempty" doc:"As user:NAME, token:NAME, display:NAME, device:ID or feed:NAME. Absent if the caller was unknown."`
	ClientAddress       string      `json:"address,omitempty"`
	Action              string      `json:"action" doc:"The id of the API operation."`
	Outcome             Outcome     `json:"outcome" enum:"begun,done,refused,failed"`
	PatientIDs          []string    `json:"patients,omitempty" doc:"Everyone whose data was shown or changed."`
	WardID              string      `json:"ward,omitempty"`
	TargetResource      string      `json:"subject,omitempty" doc:"The device, user or other thing acted on."`
	Detail              string      `json:"detail,omitempty" doc:"What was searched for, changed, or given as a reason."`
	UsedEmergencyAccess bool        `json:"emergency,omitempty" doc:"Set when only emergency access allowed it."`
	RefusalCount        int         `json:"count,omitempty" doc:"In a summary of repeated refusals, how many it stands for."`
}

// truncateFields truncates e's text fields to maxTextFieldBytes, so that they can be indexed.
func (e *Event) truncateFields() {
	for _, text := range []*string{&e.Actor, &e.ClientAddress, &e.Action, &e.WardID, &e.TargetResource, &e.Detail} {
		*text = truncateText(*text)
	}
}

func truncateText(text string) string { return truncate.ToBytes(text, maxTextFieldBytes) }

package alerts

import (
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/vitals"
)

const (
	maxNoteCharacters = 500
	maxNotesPerAlert  = 100
)

// A ResponseRecord says how people have responded to an alert. Only the acceptance is cleared when
// the alert sounds again, so the other fields describe its whole life.
type ResponseRecord struct {
	AcceptedAt vitals.Time `json:"accepted,omitzero" doc:"When someone said that they are attending to it. It still sounds on boards, and escalates no further."`
	AcceptedBy string      `json:"accepted_by,omitempty"`

	RaiseCount      int         `json:"raise_count,omitempty" doc:"How many times it has begun to sound."`
	FirstRaisedAt   vitals.Time `json:"first_raised,omitzero"`
	FirstAnsweredAt vitals.Time `json:"first_answered,omitzero" doc:"When it was first accepted or acknowledged."`
	HasEscalated    bool        `json:"was_escalated,omitempty" doc:"It has gone unanswered for too long, or has gone beyond the first people that its chain names."`

	Notes []Note `json:"notes,omitempty" doc:"Oldest first. Only a patient's history has them, since wall displays show open alerts."`
}

// A Note is the text that a person gave with an acknowledgement.
type Note struct {
	WrittenAt vitals.Time `json:"time"`
	WrittenBy string      `json:"by"`
	Text      string      `json:"text"`
}

// IsAwaitingResponse reports whether a is open, and neither acknowledged nor accepted.
func (a Alert) IsAwaitingResponse() bool {
	return a.EndedAt == 0 && a.AcknowledgedAt == 0 && a.AcceptedAt == 0
}

// WithoutNotes returns a without its notes, which may name the patient.
func (a Alert) WithoutNotes() Alert {
	a.Notes = nil
	return a
}

// recordRaise records that the alert has begun to sound at now, which cancels any acceptance.
func (r *ResponseRecord) recordRaise(now vitals.Time) {
	r.RaiseCount++
	r.AcceptedAt = 0
	r.AcceptedBy = ""
	if r.FirstRaisedAt == 0 {
		r.FirstRaisedAt = now
	}
}

func (r *ResponseRecord) recordAnswer(now vitals.Time) {
	if r.FirstAnsweredAt == 0 {
		r.FirstAnsweredAt = now
	}
}

// AcceptAlert records that actor is attending to the open alert alertID, and returns the updated
// alert. The acceptance ends if the alert worsens, or is still unacknowledged when its reminder is
// due. If the alert has been answered already, the call changes nothing.
func (c *StayAlertState) AcceptAlert(alertID, actor string, now vitals.Time) (Alert, error) {
	e := c.findEpisodeByID(alertID)
	if e == nil || !e.isOpen() {
		return Alert{}, ErrAlertNotOpen
	}
	if e.IsAwaitingResponse() {
		e.AcceptedAt = now
		e.AcceptedBy = actor
		e.recordAnswer(now)
		e.setWorseningBaseline()
		c.recordRevision(e)
	}
	return e.Alert, nil
}

// expireAcceptances raises again each alert that was accepted, and is still unacknowledged after
// its delay in reminders.
func (c *StayAlertState) expireAcceptances(reminders ReminderDelays, now vitals.Time) {
	for _, e := range c.Episodes {
		if e.isOpen() && e.AcceptedAt != 0 && e.AcknowledgedAt == 0 && now >= e.AcceptedAt.Add(reminders.getDelay(e.Priority)) {
			c.raiseAlert(e, now)
		}
	}
}

// AcknowledgeWithNote is like Acknowledge, and also adds text, unless it is blank, to the alert's
// notes. The note is added even if someone else acknowledged first. The call is idempotent.
func (c *StayAlertState) AcknowledgeWithNote(alertID, actor, text string, now vitals.Time) (Alert, error) {
	text = strings.TrimSpace(text)
	e := c.findEpisodeByID(alertID)
	switch {
	case text == "" || e == nil:
		return c.Acknowledge(alertID, actor, now)
	case utf8.RuneCountInString(text) > maxNoteCharacters:
		return Alert{}, apperr.Invalid.New("alert_note_too_long", "a note can have up to {max} characters", maxNoteCharacters)
	case len(e.Notes) >= maxNotesPerAlert:
		return Alert{}, apperr.Conflict.New("too_many_alert_notes", "this alert has {max} notes; acknowledge it without one", maxNotesPerAlert)
	}
	if _, err := c.Acknowledge(alertID, actor, now); err != nil {
		return Alert{}, err
	}
	isRepeat := func(n Note) bool { return n.WrittenAt >= e.AcknowledgedAt && n.WrittenBy == actor && n.Text == text }
	if !slices.ContainsFunc(e.Notes, isRepeat) {
		e.Notes = append(slices.Clip(e.Notes), Note{WrittenAt: now, WrittenBy: actor, Text: text}) // earlier revisions share the array
		c.recordRevision(e)
	}
	return e.Alert, nil
}

// MarkEscalated sets HasEscalated on the alert alertID, if c holds it.
func (c *StayAlertState) MarkEscalated(alertID string) {
	if e := c.findEpisodeByID(alertID); e != nil && !e.HasEscalated {
		e.HasEscalated = true
		c.recordRevision(e)
	}
}

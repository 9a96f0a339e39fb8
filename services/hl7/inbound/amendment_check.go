package inbound

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/wardwire/wardwire/internal/domain/amendment"
	"github.com/wardwire/wardwire/internal/domain/history"
	"github.com/wardwire/wardwire/internal/domain/hl7log"
	"github.com/wardwire/wardwire/internal/pipeline/envelope"
	"github.com/wardwire/wardwire/internal/pipeline/publisher"
	"github.com/wardwire/wardwire/internal/platform/labels"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/platform/truncate"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/services/hl7"
)

// AmendmentCheckEntryKind marks the queue entries whose bodies are AmendmentChecks.
const AmendmentCheckEntryKind = "amendment_check"

// An AmendmentCheck asks a writer to park Message unless each of Amendments has an earlier value to
// amend. The check is queued behind any such value, so the writer can run it without a delay.
type AmendmentCheck struct {
	Message    hl7log.Message        `json:"message"`
	Amendments []amendment.Amendment `json:"amendments"`
}

func (l *Listener) queueAmendmentCheck(ctx context.Context, a *inboundMessage) error {
	if len(a.amendments) == 0 {
		return nil
	}
	check := envelope.NewEntry(AmendmentCheckEntryKind, AmendmentCheck{Message: a.Message, Amendments: a.amendments})
	return publisher.SendEntriesToStore(ctx, l.Broker, check)
}

// NewAmendmentChecker returns the writer's handler for AmendmentChecks. The handler parks each
// message that has an amendment with no unambiguous original in readingHistory.
func NewAmendmentChecker(readingHistory *history.History) func(context.Context, store.RecordStore, []AmendmentCheck) error {
	return func(ctx context.Context, db store.RecordStore, checks []AmendmentCheck) error {
		for _, check := range checks {
			if err := parkIfAmendmentUnmatched(ctx, readingHistory, &check.Message, check.Amendments); err != nil {
				return err
			}
			if check.Message.State != hl7log.StateParked {
				continue
			}
			body, _ := json.Marshal(check.Message) // it was just decoded, so encoding cannot fail
			if err := hl7log.NewQueueEntryHandler(db)(ctx, []json.RawMessage{body}); err != nil {
				return err
			}
		}
		return nil
	}
}

// These format strings give the reasons for parking a message with an amendment. The arguments are
// the amendment's measure, time and device.
const (
	unmatchedAmendmentReasonFormat = "the correction or withdrawal of %s at %v matches no earlier value of device %q, so a wrong value may stand; " +
		"have it sent with the original's time in OBX-14, or retry once the original has arrived"
	ambiguousAmendmentReasonFormat = "the correction or withdrawal of %s at %v could apply to several values of device %q, so they all stand; " +
		"have the wrong value sent with OBX-11 W, then dismiss this message"
)

// parkIfAmendmentUnmatched parks m if one of amendments has no original value in readingHistory, or
// could apply to several values.
func parkIfAmendmentUnmatched(ctx context.Context, readingHistory *history.History, m *hl7log.Message, amendments []amendment.Amendment) error {
	type deviceHour struct {
		device string
		hour   vitals.Time
	}
	groups := map[deviceHour]map[amendment.ValueKey]amendment.Amendment{}
	for _, a := range amendments {
		if panel := vitals.BuiltinCatalog.FindOrDefault(a.Measure).Panel; panel != nil && a.Measure == panel.Measures[2] { // a blood pressure is often first sent without the mean
			continue
		}
		key := deviceHour{a.DeviceID, a.MeasuredAt.TruncateToHour()}
		if groups[key] == nil {
			groups[key] = map[amendment.ValueKey]amendment.Amendment{}
		}
		groups[key][a.ValueKey] = a
	}
	for key, amendmentsByTarget := range groups {
		hasOriginal := map[amendment.ValueKey]bool{}
		candidates := map[amendment.ValueKey][]amendment.ReportedValue{}
		span := vitals.Span{From: key.hour, To: key.hour.Add(time.Hour)}
		query := history.Query{DeviceSpans: []history.DeviceSpan{{Device: key.device, Span: vitals.AllTime}}, MeasurementSpan: span, IncludeWithdrawn: true}
		for r, err := range readingHistory.IterateReadings(ctx, query) {
			if err != nil {
				return fmt.Errorf("find the originals of amendments: %w", err)
			}
			superseded := r.ListSupersededValues()
			if r.BeforeAmendment != nil {
				r = *r.BeforeAmendment
			}
			for _, value := range r.Values {
				a, exists := amendmentsByTarget[amendment.NewValueKey(&r, value.Measure)]
				if !exists {
					continue
				}
				hasOriginal[a.ValueKey] = hasOriginal[a.ValueKey] || a.IsOriginalValue(value, r.ReceivedAt)
				// Skip a value that an earlier correction replaced, so that it is not mistaken for
				// a second sensor's value.
				if c := amendment.NewReportedValue(&r, value); c.HasOtherSensors || a.Changes[0].IsWithdrawal || !slices.Contains(superseded, value) {
					candidates[a.ValueKey] = append(candidates[a.ValueKey], c)
				}
			}
		}
		for target, a := range amendmentsByTarget {
			format := unmatchedAmendmentReasonFormat
			if a.IsSensorAmbiguous(a.Changes[0], candidates[target]) {
				format = ambiguousAmendmentReasonFormat
			} else if hasOriginal[target] {
				continue
			}
			m.State = hl7log.StateParked
			m.StateReason = truncate.ToBytes(labels.JoinNonEmpty("; ", m.StateReason, fmt.Sprintf(format, a.Measure, a.MeasuredAt, a.DeviceID)), hl7.MaxStoredReasonBytes)
			return nil
		}
	}
	return nil
}

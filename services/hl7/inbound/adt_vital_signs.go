package inbound

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"sync"
	"time"

	"github.com/wardwire/wardwire/internal/domain/adt"
	"github.com/wardwire/wardwire/internal/domain/hl7log"
	"github.com/wardwire/wardwire/internal/domain/observations"
	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/services/hl7"
	"github.com/wardwire/wardwire/services/hl7/er7"
)

const (
	// maxADTVitalSignAlertAge is the age beyond which a vital sign in an ADT message raises no alert.
	maxADTVitalSignAlertAge = 2 * time.Hour
	// maxSeenOBXRows is the number of rows at which a seenOBXRowSet is cleared, to bound its
	// memory.
	maxSeenOBXRows = 100_000
)

// An obxRowDigest is a hash that identifies an OBX row by its patient, code, value and time.
type obxRowDigest [sha256.Size]byte

// A seenOBXRowSet maps each vital sign OBX row to the id of the first ADT message that carried the
// row, so that repeats are ignored.
type seenOBXRowSet struct {
	mu                     sync.Mutex
	firstMessageIDByDigest map[obxRowDigest]string
}

func (s *seenOBXRowSet) isFromEarlierMessage(digest obxRowDigest, messageID string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return cmp.Or(s.firstMessageIDByDigest[digest], messageID) != messageID
}

func (s *seenOBXRowSet) addRows(rows []adtVitalSign, messageID string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.firstMessageIDByDigest == nil || len(s.firstMessageIDByDigest) >= maxSeenOBXRows {
		s.firstMessageIDByDigest = map[obxRowDigest]string{}
	}
	for _, row := range rows {
		s.firstMessageIDByDigest[row.digest] = messageID
	}
}

// An adtVitalSign is an OBX row of an ADT message that holds a vital sign.
type adtVitalSign struct {
	segment    er7.Segment
	code       *vitals.MeasureCode
	catalog    *vitals.Catalog // the catalog that code belongs to
	mrn        string
	measuredAt vitals.Time // the message's arrival if OBX-14 is absent or unreadable
	digest     obxRowDigest
}

// listUnseenADTVitalSigns returns the vital signs in ADT message a that no earlier message carried.
// Weight is omitted, since most admissions carry one. A repeated row with no timestamp counts as
// unseen once a day.
func (l *Listener) listUnseenADTVitalSigns(a *inboundMessage) (rows []adtVitalSign) {
	mrn := ""
	catalog := l.catalog.Load()
	for _, segment := range a.parsed {
		if segment.Name() == "PID" {
			mrn = l.SelectPatientIdentifier(segment.Field(3)).MRN
		}
		if segment.Name() != "OBX" || segment.Field(5).FullText() == "" {
			continue
		}
		row := adtVitalSign{segment: segment, code: hl7.ParseMeasureCode(segment.Field(3), catalog), catalog: catalog, mrn: mrn, measuredAt: a.ReceivedOrQueuedAt}
		if row.code == nil || row.code.Measure == vitals.Weight {
			continue
		}
		timeText := segment.Field(14).String()
		if t, ok := a.parsed.NewTimestampParser(l.TimeZone, a.ReceivedOrQueuedAt.ToTime()).ParseTime(timeText); ok {
			row.measuredAt = vitals.FromTime(t)
		}
		timeText = cmp.Or(timeText, a.ReceivedOrQueuedAt.ToTime().Format(time.DateOnly))
		identity := []string{mrn, segment.Field(3).FullText(), segment.Field(5).FullText(), segment.Field(6).FullText(), segment.Field(11).FullText(), timeText}
		row.digest = sha256.Sum256(fmt.Appendf(nil, "%q", identity))
		if !l.seenVitalSigns.isFromEarlierMessage(row.digest, a.ID) {
			rows = append(rows, row)
		}
	}
	return rows
}

// noteUnstoredOBXRows records that the OBX rows of an ADT message are not stored as measures: they
// name no device, and feeds repeat old ones in every update.
func noteUnstoredOBXRows(m er7.Message, hasNewVitalSigns bool, outcome *adt.MessageOutcome) {
	if hasNewVitalSigns {
		outcome.ParkForReview("its OBX rows hold vital signs, which are not stored from an ADT message, although a recent breach alerts; " +
			"enter them by hand or have them sent as ORU^R01, then dismiss this message")
		return
	}
	for _, segment := range m {
		if segment.Name() == "OBX" && segment.Field(5).FullText() != "" {
			outcome.AddNote(outcome.State, "its OBX rows are kept only with this message")
			return
		}
	}
}

// publishADTVitalSignsForAlerts sends the recent values among rows to the monitor, only to raise
// alerts, and marks rows as seen. The values are attributed to the patient's manual-entry device,
// since the patient may have no other device.
func (l *Listener) publishADTVitalSignsForAlerts(ctx context.Context, a *inboundMessage, rows []adtVitalSign) error {
	if len(rows) == 0 || a.State == hl7log.StateDismissed {
		return nil
	}
	if err := l.Cache.Sync(ctx); err != nil { // a may have admitted the patient
		return err
	}
	now := vitals.Now()
	results := &parsedORU{readingsByKey: map[readingKey]*pendingReading{}}
	for _, row := range rows {
		if status := row.segment.Field(11).String(); status == "D" || status == "W" || now.Sub(row.measuredAt) > maxADTVitalSignAlertAge {
			continue
		}
		for _, patient := range l.Census.FindPatientsByMRN(row.mrn) {
			device, err := observations.NewService(l.DB, nil).GetOrLinkManualDevice(ctx, patient.ID, now)
			if apperr.Conflict.Is(err) || apperr.Invalid.Is(err) {
				continue // the patient has been discharged meanwhile
			} else if err != nil {
				return err
			}
			source := &obxRow{segment: row.segment, key: readingKey{deviceID: device, time: min(row.measuredAt, now)}}
			values, _ := parseOBXValues(row.segment, row.code, row.catalog) // the parked message keeps any part that is not parsed
			for _, value := range values {
				results.addMeasure(candidateMeasureRow{row: source, value: value, code: row.code})
			}
		}
	}
	published := *a
	published.ReceivedOrQueuedAt = now // the link may be newer than a
	published.alertOnlyRejects = l.buildAlertOnlyRejects(&published, results)
	if err := l.publishAlertOnlyRejects(ctx, &published); err != nil {
		return err
	}
	l.seenVitalSigns.addRows(rows, a.ID)
	return nil
}

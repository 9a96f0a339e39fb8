package rejects

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	"github.com/wardwire/wardwire/internal/domain/devicealarms"
	"github.com/wardwire/wardwire/internal/domain/profile"
	"github.com/wardwire/wardwire/internal/vitals"
)

// A DecodeResult is the result of decoding a refused message again.
type DecodeResult struct {
	DeviceID         string // the sender, or a device behind that gateway
	Readings         []vitals.Reading
	RefusedRemainder *vitals.Reject    // the part that is still refused, or nil
	DoubtReasons     []string          // why values are doubtful; may quote the message
	Waveforms        *DecodedWaveforms // set instead of Readings for a waveform message that is now valid

	AlarmReports []devicealarms.Report // the lists that were not applied when the message arrived
}

// listTimedReadings returns r's readings, and a reading with no values for each other time that r
// would store, for the checks on times and patients.
func (r DecodeResult) listTimedReadings() []vitals.Reading {
	if r.Waveforms != nil {
		return r.Waveforms.Endpoints
	}
	readings := slices.Clip(r.Readings)
	for _, report := range r.AlarmReports {
		readings = append(readings, vitals.Reading{Device: report.DeviceID, Time: report.Time, ReceivedAt: report.ReceivedAt})
	}
	return readings
}

// DecodedWaveforms holds what a replay needs of a refused waveform message.
type DecodedWaveforms struct {
	// Endpoints has a reading with no values at the first and the last sample of each segment, for the
	// checks on times and patients.
	Endpoints []vitals.Reading
	// Publish sends the samples to the queue, and returns once they are durable.
	Publish func(context.Context) error
}

// A Replayer decodes refused messages again, and publishes the resulting readings.
type Replayer interface {
	// DecodeReject decodes the refused message r again, and adds shift to the timestamps that the
	// device gave. draft is the profile to decode with, or nil for the profile of r's device.
	DecodeReject(r vitals.Reject, draft *profile.Profile, shift time.Duration) DecodeResult
	// Publish sends readings to the queue, with remainders, which are the parts of the replayed
	// messages that are still refused. Publish returns once both are durable.
	Publish(ctx context.Context, readings []vitals.Reading, remainders []vitals.Reject) error
	// PublishAlarms sends reports to the queue, and returns once they are durable.
	PublishAlarms(ctx context.Context, reports []devicealarms.Report) error
}

// A ReplayRequest selects refused messages of one device to decode again and store.
type ReplayRequest struct {
	DeviceID        string
	ArrivalSpan     vitals.Span // selects rejects by arrival time
	RejectIDs       []string    // if not empty, only these rejects
	DeviceTimeShift time.Duration
	DryRun          bool

	// AllowsDoubtfulValues also replays the messages that give a doubtful value. By default such
	// messages stay stored as rejects, because another replay cannot correct a stored doubtful
	// value.
	AllowsDoubtfulValues bool

	// ShouldKeepUnreplayed reports whether a message must be kept instead of replayed, given its readings.
	ShouldKeepUnreplayed func([]vitals.Reading) (bool, error)
}

// A ReplayReport counts the refused messages that a replay converted to readings or kept, by
// outcome. In a dry run the counts are what a real replay would do.
type ReplayReport struct {
	ReplayedMessageCount        int            `json:"replayed" doc:"Messages that gave readings."`
	ReadingCount                int            `json:"readings"`
	StillRefusedCount           int            `json:"refused" doc:"Messages that are still refused, in whole or in part, and are kept."`
	PatientMismatchMessageCount int            `json:"held" doc:"Messages that are kept because their times fall to another patient than their arrival does."`
	RefusedCountsByCause        map[string]int `json:"causes" doc:"Why messages are still refused, with how many."`

	DoubtfulMessageCount int            `json:"doubtful" doc:"Messages that are kept because they would give a doubtful value."`
	DoubtCountsByMeasure map[string]int `json:"doubts" doc:"By measure, how many values are doubtful, in messages that are kept or replayed."`
	MeasurementTimeRange *TimeRange     `json:"measured,omitempty" doc:"The times that the readings get, including those of doubtful messages."`
	ArrivalTimeRange     *TimeRange     `json:"arrived,omitempty" doc:"When those readings arrived."`
}

// Replay decodes the rejects that r selects, and publishes their readings. A reject is deleted only
// after its readings are durable, so a failed replay can be repeated.
func (b *Store) Replay(ctx context.Context, replayer Replayer, r ReplayRequest) (ReplayReport, error) {
	report, isRequested := ReplayReport{RefusedCountsByCause: map[string]int{}, DoubtCountsByMeasure: map[string]int{}}, map[string]bool{}
	for _, id := range r.RejectIDs {
		isRequested[id] = true
	}
	// All the selected rejects are listed before any is replayed, so that the rejects that this
	// replay creates are not replayed too. The device's quota bounds the list.
	all, err := b.List(ctx, Query{DeviceID: r.DeviceID, ArrivalSpan: r.ArrivalSpan})
	if err != nil {
		return report, err
	}
	selected := slices.DeleteFunc(all.Items, func(old vitals.Reject) bool { return len(isRequested) > 0 && !isRequested[old.ID] })
	for batch := range slices.Chunk(selected, maxRejectsPerBatch) {
		if err := b.replayBatch(ctx, replayer, r, batch, &report); err != nil {
			return report, err
		}
	}
	return report, nil
}

func (b *Store) replayBatch(ctx context.Context, replayer Replayer, r ReplayRequest, batch []vitals.Reject, report *ReplayReport) error {
	var readings []vitals.Reading
	var remainders []vitals.Reject
	var alarmReports []devicealarms.Report
	var replayedIDs []string
	for _, old := range batch {
		result := replayer.DecodeReject(old, nil, r.DeviceTimeShift)
		timedReadings := result.listTimedReadings()
		if held, err := r.ShouldKeepUnreplayed(timedReadings); err != nil {
			return err
		} else if held {
			report.PatientMismatchMessageCount++
			continue
		}
		if isDoubtful := report.addReadingTimesAndDoubts(timedReadings); isDoubtful && !r.AllowsDoubtfulValues {
			report.DoubtfulMessageCount++
			continue
		}
		if report.countDecodeResult(result); len(timedReadings) == 0 || r.DryRun {
			continue
		}
		if result.Waveforms != nil {
			if err := result.Waveforms.Publish(ctx); err != nil {
				return err
			}
		}
		alarmReports = append(alarmReports, result.AlarmReports...)
		readings, replayedIDs = append(readings, result.Readings...), append(replayedIDs, old.ID)
		if result.RefusedRemainder != nil {
			// The remainder's id is derived from the original reject's id, so that a repeated
			// replay stores only one remainder.
			result.RefusedRemainder.ID = fmt.Sprintf("%.13X", sha256.Sum256(append([]byte(old.ID), result.RefusedRemainder.Payload...)))
			remainders = append(remainders, *result.RefusedRemainder)
		}
	}
	if len(replayedIDs) == 0 {
		return nil
	}
	slices.SortStableFunc(alarmReports, func(a, b devicealarms.Report) int { return cmp.Compare(a.ReceivedAt, b.ReceivedAt) })
	if err := replayer.PublishAlarms(ctx, alarmReports); err != nil {
		return err
	}
	if err := replayer.Publish(ctx, readings, remainders); err != nil {
		return err
	}
	return b.RemoveReplayed(ctx, replayedIDs...)
}

func (r *ReplayReport) countDecodeResult(result DecodeResult) {
	if len(result.Readings)+len(result.AlarmReports) > 0 || result.Waveforms != nil {
		r.ReplayedMessageCount++
		r.ReadingCount += len(result.Readings)
	}
	if result.RefusedRemainder != nil {
		r.StillRefusedCount++
		for _, cause := range SanitizeReason(result.RefusedRemainder.Reason) {
			r.RefusedCountsByCause[cause]++
		}
	}
}

// A TimeRange holds the earliest and latest times among replayed readings. Both are truncated to
// the minute, because a profile can map a patient's measured value to the time field, and an exact
// time would reveal that value.
type TimeRange struct {
	Earliest vitals.Time `json:"earliest" doc:"To the minute."`
	Latest   vitals.Time `json:"latest" doc:"To the minute."`
}

// extendTimeRange returns the smallest range that contains both r and the minute of time t. A nil r
// is an empty range.
func extendTimeRange(r *TimeRange, t vitals.Time) *TimeRange {
	minute := vitals.FromTime(t.ToTime().Truncate(time.Minute))
	if r == nil {
		return &TimeRange{Earliest: minute, Latest: minute}
	}
	return &TimeRange{Earliest: min(r.Earliest, minute), Latest: max(r.Latest, minute)}
}

// addReadingTimesAndDoubts extends the time ranges of report r to cover readings, which come from
// one message, and counts their doubtful values. isDoubtful reports whether there is a doubtful
// value.
func (r *ReplayReport) addReadingTimesAndDoubts(readings []vitals.Reading) (isDoubtful bool) {
	for _, reading := range readings {
		r.MeasurementTimeRange = extendTimeRange(r.MeasurementTimeRange, reading.Time)
		r.ArrivalTimeRange = extendTimeRange(r.ArrivalTimeRange, reading.ReceivedAt)
		for _, v := range reading.Values {
			if v.IsDoubtful {
				r.DoubtCountsByMeasure[v.Measure]++
				isDoubtful = true
			}
		}
	}
	return isDoubtful
}

package bridge

import (
	"sync"
	"time"

	"github.com/wardwire/wardwire/internal/domain/devicealarms"
)

// maxRoutineRepeatInterval is the longest interval at which a repeated alarm list counts as routine.
const maxRoutineRepeatInterval = time.Minute

// An alarmRepeatDetector marks the alarm lists that the writers need not store. The monitor recovers
// lost input from the store, so the newest list must be stored whenever an older one can follow it.
// The zero value is ready for concurrent use.
type alarmRepeatDetector struct {
	mu                 sync.Mutex
	newestListByDevice map[string]newestAlarmList
}

type newestAlarmList struct {
	report   devicealarms.Report
	interval time.Duration // since the list before it, or 0 if there was none
}

// markRoutineRepeats returns reports with IsRoutineRepeat set. If one is older than its device's
// newest list, and that list was marked, the result also has an unmarked copy of that list.
func (d *alarmRepeatDetector) markRoutineRepeats(reports []devicealarms.Report) (marked []devicealarms.Report) {
	if len(reports) == 0 {
		return nil
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.newestListByDevice == nil {
		d.newestListByDevice = map[string]newestAlarmList{}
	}
	for _, r := range reports {
		newest, isKnown := d.newestListByDevice[r.DeviceID]
		switch interval := r.Time.Sub(newest.report.Time); {
		case !r.IsCompleteList:
		case !isKnown:
			d.newestListByDevice[r.DeviceID] = newestAlarmList{report: r}
		case interval >= 0:
			r.IsRoutineRepeat = r.HasSameAlarms(newest.report) && 2*interval < 3*newest.interval && interval <= maxRoutineRepeatInterval
			d.newestListByDevice[r.DeviceID] = newestAlarmList{report: r, interval: interval}
		case newest.report.IsRoutineRepeat:
			newest.report.IsRoutineRepeat = false
			newest.report.ReceivedAt = r.ReceivedAt
			d.newestListByDevice[r.DeviceID] = newest
			marked = append(marked, newest.report)
		}
		marked = append(marked, r)
	}
	return marked
}

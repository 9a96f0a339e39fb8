package faults

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/wardwire/wardwire/device"
	"github.com/wardwire/wardwire/internal/cli/apiclient"
	"github.com/wardwire/wardwire/internal/cli/provision"
	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/test/testenv"
)

// Each simulated device has an alarm in the first readingsPerAlarm of every readingsPerAlarmCycle readings.
const (
	readingsPerAlarm      = 3
	readingsPerAlarmCycle = 10
)

// An alarmKey identifies one alarm. Every alarm of a device has its own code.
type alarmKey struct{ deviceID, code string }

// alarmGenerator produces the alarm lists of one simulated device's readings.
type alarmGenerator struct {
	readingCount int
	code         string
}

func (g *alarmGenerator) listNextAlarms() []device.Alarm {
	position := g.readingCount % readingsPerAlarmCycle
	g.readingCount++
	if position == 0 {
		g.code = fmt.Sprint("test_", time.Now().UnixMilli())
	}
	if position >= readingsPerAlarm {
		return []device.Alarm{}
	}
	return []device.Alarm{{Code: g.code}}
}

// verifyAckedAlarmsStored fails the test unless each alarm acknowledged so far is in the alert history
// of its device's patient exactly once. It waits up to testenv.WaitTimeout for missing alarms, and
// returns how many alarms it checked.
func (l *ackedReadingTracker) verifyAckedAlarmsStored(s *multiProcessSite, beds []provision.ProvisionedBed) (alarmCount int) {
	s.T.Helper()
	l.mu.Lock()
	acked := l.ackedAlarmsAwaitingStoreCheck
	l.ackedAlarmsAwaitingStoreCheck = map[alarmKey]time.Time{}
	l.mu.Unlock()
	if len(acked) == 0 {
		return 0
	}
	since := slices.MinFunc(slices.Collect(maps.Values(acked)), time.Time.Compare).Add(-time.Minute)
	for deadline := time.Now().Add(testenv.WaitTimeout); ; sleepUnlessTestEnds(s.T, 200*time.Millisecond) {
		storedCounts, err := countStoredAlarms(s, beds, since)
		wrong := maps.Clone(acked)
		maps.DeleteFunc(wrong, func(key alarmKey, _ time.Time) bool { return storedCounts[key] == 1 })
		if err == nil && len(wrong) == 0 {
			return len(acked)
		}
		if time.Now().After(deadline) {
			s.RequireNoError(err)
			for key := range wrong {
				s.T.Errorf("the acknowledged alarm %v is in its patient's history %d times", key, storedCounts[key])
			}
			return len(acked)
		}
	}
}

// countStoredAlarms counts each patient's device alarms that began at or after since, keyed by the
// device of that patient's bed.
func countStoredAlarms(s *multiProcessSite, beds []provision.ProvisionedBed, since time.Time) (map[alarmKey]int, error) {
	counts := map[alarmKey]int{}
	for _, bed := range beds {
		path := apiclient.FormatPath("/patients/%s/alerts?limit=10000&from=%s", bed.PatientID, since.UTC().Format(time.RFC3339))
		stored, err := apiclient.ListAllItems[alerts.Alert](s.T.Context(), s.Client, path)
		if err != nil {
			return nil, err
		}
		for _, a := range stored {
			if a.Condition == alerts.DeviceAlarm {
				counts[alarmKey{bed.DeviceCredentials.ID, string(a.Code)}]++
			}
		}
	}
	return counts, nil
}

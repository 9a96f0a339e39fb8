package faults

import (
	"encoding/json"
	"maps"
	"net/http"
	"sync"
	"time"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/rpcapi/monitorapi"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/sitetest"
)

// boardViewer follows a ward's event stream as the dashboard does, and reconnects if the stream
// ends.
type boardViewer struct {
	mu                    sync.Mutex
	heartRatesByPatientID map[string]monitorapi.TileValue // keyed by patient id
	openAlertsByID        map[string]alerts.Alert
	lastHeartbeat         monitorapi.Heartbeat
	lastHeartbeatAt       time.Time
	newestAlarmStartTime  time.Time // of the device alarms that the board has shown
	receivedByteCount     int
	maxHeartbeatGap       time.Duration // between heartbeats that report the monitor as up to date
}

func startBoardViewer(site *sitetest.Site, ward string) *boardViewer {
	s := &boardViewer{lastHeartbeatAt: time.Now()}
	runInBackground(site.T, func() {
		for open := true; open; open = sleepUnlessTestEnds(site.T, 250*time.Millisecond) {
			body, err := site.OpenStream(site.T.Context(), http.MethodGet, "/wards/"+ward+"/events", "", nil)
			if err != nil {
				continue
			}
			for e := range sitetest.ParseEvents(body) {
				if err := s.applyEvent(e); err != nil {
					site.T.Errorf("a %s event: %v", e.Name, err)
				}
			}
			body.Close()
		}
	})
	return s
}

func (s *boardViewer) applyEvent(e monitorapi.Event) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.receivedByteCount += len(e.Data)
	switch e.Name {
	case monitorapi.SnapshotEventName:
		return decodeAndHandleEventData(e, func(board monitorapi.BoardSnapshot) {
			s.heartRatesByPatientID = map[string]monitorapi.TileValue{}
			s.openAlertsByID = map[string]alerts.Alert{}
			for _, tile := range board.Beds {
				s.applyTile(tile)
			}
		})
	case monitorapi.BedEventName:
		return decodeAndHandleEventData(e, s.applyTile)
	case monitorapi.ReadingEventName:
		return decodeAndHandleEventData(e, func(r monitorapi.ReadingUpdate) {
			if value, ok := r.LatestValues[vitals.HeartRate]; ok {
				s.heartRatesByPatientID[r.PatientID] = value
			}
		})
	case monitorapi.AlertEventName:
		return decodeAndHandleEventData(e, s.applyAlert)
	case monitorapi.HeartbeatEventName:
		return decodeAndHandleEventData(e, func(heartbeat monitorapi.Heartbeat) {
			s.lastHeartbeat = heartbeat
			if !heartbeat.IsMonitorLagging {
				s.maxHeartbeatGap = max(s.maxHeartbeatGap, time.Since(s.lastHeartbeatAt))
				s.lastHeartbeatAt = time.Now()
			}
		})
	}
	return nil
}

func decodeAndHandleEventData[T any](e monitorapi.Event, apply func(T)) error {
	var data T
	err := json.Unmarshal(e.Data, &data)
	if err == nil {
		apply(data)
	}
	return err
}

func (s *boardViewer) applyTile(tile monitorapi.Tile) {
	if tile.Patient == nil {
		return
	}
	s.heartRatesByPatientID[tile.Patient.ID] = tile.LatestValuesByMeasure[vitals.HeartRate]
	maps.DeleteFunc(s.openAlertsByID, func(_ string, a alerts.Alert) bool { return a.PatientID == tile.Patient.ID })
	for _, a := range tile.Alerts {
		s.applyAlert(a)
	}
}

func (s *boardViewer) applyAlert(a alerts.Alert) {
	s.openAlertsByID[a.ID] = a
	if start := a.ConditionStartTime.ToTime(); a.Condition == alerts.DeviceAlarm && start.After(s.newestAlarmStartTime) {
		s.newestAlarmStartTime = start
	}
	if a.EndedAt != 0 {
		delete(s.openAlertsByID, a.ID)
	}
}

// countPatientsUpdatedSince counts the patients whose heart rate was measured after t. It returns 0
// unless a heartbeat has also arrived since t.
func (s *boardViewer) countPatientsUpdatedSince(t time.Time) (patients int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, value := range s.heartRatesByPatientID {
		if s.lastHeartbeatAt.After(t) && int64(value.MeasuredAt) > t.UnixMilli() {
			patients++
		}
	}
	return patients
}

func (s *boardViewer) hasShownAlarmSince(t time.Time) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.newestAlarmStartTime.After(t)
}

func (s *boardViewer) isHistoryDelayed() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.lastHeartbeat.IsHistoryDelayed
}

func (s *boardViewer) getReceivedByteCount() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.receivedByteCount
}

// listOpenBreaches returns the open alerts for values outside their limits.
func (s *boardViewer) listOpenBreaches() (open []alerts.Alert) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, a := range s.openAlertsByID {
		if a.Condition == alerts.Breach {
			open = append(open, a)
		}
	}
	return open
}

// getAndResetMaxHeartbeatGap returns the longest heartbeat gap since its previous call, and resets it.
func (s *boardViewer) getAndResetMaxHeartbeatGap() (gap time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	gap = s.maxHeartbeatGap
	s.maxHeartbeatGap = 0
	return gap
}

package state

import (
	"cmp"
	"slices"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/domain/observations"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/rpcapi/monitorapi"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/services/monitor/boardview"
)

// WatchWard returns the board of the ward wardID, creating it if necessary, and extends the board's
// watch lease from now.
func (state *State) WatchWard(wardID string, now vitals.Time) (*boardview.Board, error) {
	if state.Boards.FindBoard(wardID) == nil {
		for p := range state.patientsByWard[wardID] {
			state.recalculateScore(p, now)
		}
	}
	b := state.Boards.WatchWard(wardID, now)
	if b == nil {
		return nil, apperr.NotFound.New("not_found", "there is no {resource} {id:.80q}", "ward", wardID)
	}
	return b, nil
}

// CollectChanges marks the changed patients and alerts for the next checkpoint, and returns one
// event batch for each watched ward that has changed. Call it after every change to the State.
func (state *State) CollectChanges(now vitals.Time) []boardview.WardEventBatch {
	for _, p := range state.changedPatients {
		p.alertState.MergeDuplicatesIntoDeviceAlarms(now)
		b := state.Boards.FindBoard(p.alertState.WardID)
		if b == nil {
			continue
		}
		if p.needsRedraw {
			state.Boards.InvalidateLayout(p.alertState.WardID)
		}
		if state.recalculateScore(p, now) && !p.needsRedraw {
			b.QueueEvent(monitorapi.ScoreEventName, p.buildScoreUpdate())
		}
	}
	state.Boards.RedrawBoards(now)
	for _, p := range state.changedPatients {
		p.hasUnpublishedChanges = false
		p.needsRedraw = false
		p.eventBatchSparklineCount = 0
		changes, dirty := p.alertState.DrainRevisions()
		p.isAlertStateUnsaved = p.isAlertStateUnsaved || dirty
		if dirty || p.hasUnsavedValues() {
			state.unsavedPatients[p] = struct{}{}
		}
		state.publishAlertRevisions(changes)
	}
	for o := range state.changedOrphanedDevices {
		o.alertState.MergeDuplicatesIntoDeviceAlarms(now)
	}
	state.publishOrphanedDeviceChanges()
	clear(state.changedPatients)
	state.changedPatients = state.changedPatients[:0]
	return state.Boards.DrainEventBatches()
}

// GetWard returns the ward with wardID from the census, and whether it exists. It implements
// boardview.BoardDataSource.
func (state *State) GetWard(wardID string) (ward.Ward, bool) {
	return state.Census.Wards.Get(wardID)
}

// ListOccupants returns the patients admitted to the ward with wardID. It implements
// boardview.BoardDataSource.
func (state *State) ListOccupants(wardID string) (occupants []boardview.Occupant) {
	for p := range state.patientsByWard[wardID] {
		occupants = append(occupants, boardview.Occupant{PatientID: p.identity.ID, Bed: p.alertState.Bed, NeedsRedraw: p.needsRedraw})
	}
	return occupants
}

// FillTile sets t's patient, alerts, score, devices and values to those of patientID. It implements
// boardview.BoardDataSource.
func (state *State) FillTile(t *monitorapi.Tile, patientID string) {
	p := state.admittedPatientsByID[patientID]
	if p == nil { // discharged since the last layout; the next batch redraws the tile
		return
	}
	t.Patient = new(p.identity)
	t.Alerts = p.alertState.ListOpenAlerts()
	t.AwayStatus = p.alertState.Away
	p.fillTileScoreAndLimits(t)
	for _, l := range p.links {
		if l.isActiveNow && !observations.IsManualDevice(l.device.id) {
			t.LinkedDeviceIDs = append(t.LinkedDeviceIDs, l.device.id)
		}
	}
	slices.Sort(t.LinkedDeviceIDs)
	t.BatteryPercentByDevice = p.listBatteryPercents()
	for i, n := range p.latestSamples {
		t.LatestValuesByMeasure[n.measure] = state.buildTileValue(p, &p.latestSamples[i], true)
	}
}

func (state *State) buildTileValue(p *patientState, n *deviceSample, withSparkline bool) monitorapi.TileValue {
	v := monitorapi.TileValue{Number: n.getDisplayedNumber(), IsDoubtful: n.isDoubtful, MeasuredAt: n.attributionTime, DeviceID: n.device.id, IsManuallyEntered: observations.IsManualDevice(n.device.id)}
	if interval := state.getSampleReportingInterval(n); interval != 0 {
		v.StaleAt = alerts.GetStaleTime(n.attributionTime, interval)
	}
	if withSparkline {
		v.Sparkline = p.buildSparkline(n.measure)
	}
	return v
}

// buildSparkline returns p's first value of measure in each of the latest maxSparklinePoints
// minutes that have one.
func (p *patientState) buildSparkline(measure string) []monitorapi.SparklinePoint {
	var samples []sample
	for n := range p.iterateLinkedSamples {
		if n.measure == measure {
			samples = append(samples, n.sample)
		}
	}
	slices.SortStableFunc(samples, func(a, b sample) int { return cmp.Compare(a.attributionTime, b.attributionTime) })
	samples = slices.CompactFunc(samples, func(a, b sample) bool { return a.getUnixMinute() == b.getUnixMinute() })
	var points []monitorapi.SparklinePoint
	for _, s := range samples[max(0, len(samples)-maxSparklinePoints):] {
		points = append(points, monitorapi.SparklinePoint{Time: s.attributionTime, Number: s.getDisplayedNumber()})
	}
	return points
}

package monitor

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/domain/history"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/pipeline/envelope"
	"github.com/wardwire/wardwire/internal/pipeline/topology"
	"github.com/wardwire/wardwire/internal/rpcapi/monitorapi"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv/must"
)

const bedsPerWard = 50

// newHospitalFixture starts a monitor, admits patientCount patients with one device each, linked
// linkAge ago, and returns the fixture and the ward ids. Device i is on ward i/bedsPerWard.
func newHospitalFixture(b *testing.B, patientCount int, linkAge time.Duration) (*monitorFixture, []string) {
	r := newMonitorFixture(b, openEmbeddedBroker(b))
	var wards []string
	for i := range patientCount {
		if i%bedsPerWard == 0 {
			wards = append(wards, must.Get(r.wardService.AddWard(r.ctx, ward.Ward{ID: fmt.Sprint("w", i), Name: "Ward"})).ID)
		}
		details := ward.Demographics{MRN: fmt.Sprint(i), FamilyName: "Ash", BirthDate: "1950-01-01"}
		p := must.Get(r.wardService.RegisterPatient(r.ctx, details, ward.Location{WardID: wards[len(wards)-1], Bed: fmt.Sprint(i)}, vitals.Now()))
		r.linkDevice(p.ID, fmt.Sprint("d", i), vitals.Now().Add(-linkAge))
	}
	r.stopMonitor = r.startMonitor(r.broker)
	return r, wards
}

// newReadingBatch returns an envelope of readingCount heart rate readings from consecutive devices,
// starting at firstDeviceIndex and wrapping at device 1,000.
func newReadingBatch(firstDeviceIndex, readingCount int) (e envelope.Envelope) {
	for i := firstDeviceIndex; i < firstDeviceIndex+readingCount; i++ {
		e.Readings = append(e.Readings, newHeartRateReading(fmt.Sprint("d", i%1000), float64(60+i%29)))
	}
	return e
}

// BenchmarkMonitor_BacklogThroughput measures how fast a backlog drains through the queue,
// decoding, rules, journal and events.
func BenchmarkMonitor_BacklogThroughput(b *testing.B) {
	for _, c := range []struct {
		name    string
		linked  int
		watched bool
	}{{"unlinked", 0, false}, {"linked", 1000, false}, {"watched", 1000, true}} {
		b.Run(c.name, func(b *testing.B) {
			r, wards := newHospitalFixture(b, c.linked, 0)
			for _, id := range wards {
				if c.watched {
					must.Get(r.client.WatchWard(r.ctx, id))
				}
			}
			last, groups := r.admitPatient("Last", "1", "last"), must.Get(r.client.WatchWard(r.ctx, icuWardID))
			const batches = 100
			for b.Loop() {
				b.StopTimer()
				var bodies [][]byte
				for i := range batches {
					e := newReadingBatch(i, 1000)
					for j := range e.Readings {
						e.Readings[j].Time += vitals.Time(i)
						e.Readings[j].ReceivedAt += vitals.Time(i)
					}
					bodies = append(bodies, e.Encode())
				}
				b.StartTimer()
				for _, body := range bodies {
					must.PanicOnError(r.broker.Publish(r.ctx, topology.MonitorQueue, body))
				}
				r.publishEnvelope(envelope.Envelope{Readings: []vitals.Reading{newHeartRateReading("last", 70)}})
				for events := range groups {
					if events[0].Name == monitorapi.ReadingEventName && decodeEvent[monitorapi.ReadingUpdate](events[0]).PatientID == last {
						break
					}
				}
			}
			b.ReportMetric(float64(b.N*batches*1000)/b.Elapsed().Seconds(), "readings/s")
		})
	}
}

// BenchmarkMonitor_BroadcastLatency measures the time from publishing a reading to its arrival at
// one of 100 board viewers, at 5,000 readings a second.
func BenchmarkMonitor_BroadcastLatency(b *testing.B) {
	r, wards := newHospitalFixture(b, 1000, 0)
	var mu sync.Mutex
	var delays []time.Duration
	for i := range 100 {
		groups := must.Get(r.client.WatchWard(r.ctx, wards[i%len(wards)]))
		go func() {
			for events := range groups {
				if events[0].Name == monitorapi.ReadingEventName {
					delay := vitals.Now().Sub(decodeEvent[monitorapi.ReadingUpdate](events[0]).ReceivedAt)
					mu.Lock()
					delays = append(delays, delay)
					mu.Unlock()
				}
			}
		}()
	}
	for i, ticks := 0, time.Tick(5*time.Millisecond); b.Loop(); i += 25 {
		<-ticks
		r.publishEnvelope(newReadingBatch(i, 25))
	}
	mu.Lock()
	defer mu.Unlock()
	slices.Sort(delays)
	b.ReportMetric(delays[len(delays)/2].Seconds()*1000, "p50-ms")
	b.ReportMetric(delays[len(delays)*99/100].Seconds()*1000, "p99-ms")
}

// BenchmarkMonitor_TakeoverTime restarts the monitor of 2,000 linked beds. Each has a day of
// history, with three values a second for the two hours that a takeover may read.
func BenchmarkMonitor_TakeoverTime(b *testing.B) {
	const beds = 2000
	r, _ := newHospitalFixture(b, beds, 24*time.Hour)
	h, now := history.New(r.db), vitals.Now()
	var day []vitals.Reading
	for age := 24 * time.Hour; age > 0; age -= time.Second {
		if at := now.Add(-age); age <= 2*time.Hour || age%time.Minute == 0 {
			day = append(day, vitals.Reading{Time: at, ReceivedAt: at, Values: []vitals.Value{
				{Measure: vitals.HeartRate, Number: float64(60 + len(day)%29)}, {Measure: vitals.RespiratoryRate, Number: 16}, {Measure: vitals.SpO2, Number: 97},
			}})
		}
	}
	for i := range beds {
		for j := range day {
			day[j].Device = fmt.Sprint("d", i)
		}
		must.PanicOnError(h.Append(r.ctx, day))
	}
	must.Get(h.MergeHours(r.ctx, now, func(context.Context, time.Duration) error { return nil }))

	// waitForOpenAlerts sends hub ticks and writer watermarks until at least minAlertCount alerts
	// are open.
	waitForOpenAlerts := func(minAlertCount int) {
		for len(must.Get(r.client.ListOpenAlerts(r.ctx, monitorapi.AlertQuery{}))) < minAlertCount {
			r.publishEnvelope(envelope.Envelope{HeartbeatTickTime: vitals.Now()})
			r.broadcastWriterWatermark(vitals.Now())
			time.Sleep(100 * time.Millisecond)
		}
	}
	r.publishEnvelope(envelope.Envelope{HeartbeatTickTime: vitals.Now(), Readings: []vitals.Reading{newHeartRateReading("d0", 20)}})
	waitForOpenAlerts(1)
	must.Get(r.client.AcknowledgeAlert(r.ctx, must.Get(r.client.ListOpenAlerts(r.ctx, monitorapi.AlertQuery{}))[0].ID, nurseActor)) // so that the tick is in the journal
	r.stopMonitor()
	var lost []vitals.Reading // only a backfill finds these, because each has a newer value
	for i := range beds {
		lost = append(lost, newSingleValueReading(fmt.Sprint("d", i), vitals.Systolic, 60, time.Second), newSingleValueReading(fmt.Sprint("d", i), vitals.Systolic, 120, 0))
	}
	must.PanicOnError(h.Append(r.ctx, lost))

	startedAt := time.Now()
	r.startMonitor(r.broker)
	r.publishEnvelope(envelope.Envelope{Readings: []vitals.Reading{newHeartRateReading("d1", 20)}})
	waitForOpenAlerts(2)
	b.ReportMetric(time.Since(startedAt).Seconds(), "s-to-live")
	waitForOpenAlerts(2 + beds)
	b.ReportMetric(time.Since(startedAt).Seconds(), "s-to-rechecked")
}

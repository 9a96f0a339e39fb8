package monitor

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/wardwire/wardwire/bridge/payload"
	"github.com/wardwire/wardwire/internal/domain/fleet"
	"github.com/wardwire/wardwire/internal/domain/history"
	"github.com/wardwire/wardwire/internal/pipeline/envelope"
	"github.com/wardwire/wardwire/internal/pipeline/ingest"
	"github.com/wardwire/wardwire/internal/pipeline/topology"
	"github.com/wardwire/wardwire/internal/rpcapi/monitorapi"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func TestProcessReading_AlertsOnChannelsAndOptionalMeasures(t *testing.T) {
	for messages, expected := range map[string]string{
		`"spo2":98,"spo2_2":78`:                      "spo2=98 spo2_2=78 high:breach",
		`"abp":{"sys":62,"dia":35},"bp":"118/76"`:    "arterial_diastolic=35 arterial_systolic=62 diastolic=76 systolic=118 high:breach",
		`"sys":62,"pressure_source":"arterial"`:      "arterial_systolic=62 high:breach",
		`"etco2":"10 kPa","fio2":0.4`:                "etco2=75 fio2=40 high:breach",
		`"etco2":null,"temperature_2":null`:          "etco2=blank temperature_2=blank",
		`"etco2":38,"cvp":8;"etco2":null,"cvp":null`: "cvp=blank etco2=blank medium:probe_off",
	} {
		t.Run(messages, func(t *testing.T) {
			runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
				r.admitPatient("Ash", "1", "d")
				for fields := range strings.SplitSeq(messages, ";") {
					r.sendJSONFieldsEverySecond(fields, 1)
				}
				r.assertTileSummary("1", expected)
			})
		})
	}
}

func (r *monitorFixture) defineLactate() {
	must.Get(fleet.New(r.db, nil, r.monitor.Log).PutSiteMeasure(r.ctx, vitals.Measure{Name: "lactate", MeasureSettings: vitals.MeasureSettings{
		Unit: "mmol/L", MaxPossible: 30, Label: "Blood lactate", Decimals: new(1), DefaultLimits: vitals.MeasureLimits{HighPriority: vitals.Thresholds{UpperLimit: new(4.0)}},
	}}))
	r.waitForMonitorCacheSync()
}

func TestUnassignedDevice_AlertsOnChannelsAndSiteMeasures(t *testing.T) {
	runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
		r.defineLactate()
		r.homeWardByDevice.Store("a", icuWardID)
		r.sendReadings(newReading("a", newValue("spo2", 98), newValue("spo2_2", 70), newValue("temperature_2", 40)))
		r.sendReadings(newReading("a", newValue("lactate", 3.96)))
		r.assertOpenAlerts("high No patient linked: SpO2 2 low", "high No patient linked: Blood lactate high")
	})
}

func TestProbeOff_NamesSiteMeasureByItsLabel(t *testing.T) {
	runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
		r.defineLactate()
		r.admitPatient("Ash", "1", "a")
		r.sendReadings(newReading("a", vitals.Value{Measure: "lactate", IsNull: true}))
		r.assertOpenAlerts("medium Blood lactate probe off")
	})
}

func TestRemovedSensor_AcknowledgedAlertsEnd(t *testing.T) {
	runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
		r.admitPatient("Ash", "1", "a")
		nulls := []vitals.Value{{Measure: vitals.EtCO2, IsNull: true}, {Measure: vitals.SpO2, IsNull: true}}
		r.sendReadings(newReading("a", newValue(vitals.ArterialMean, 20)))
		r.sendReadings(newReading("a", newValue(vitals.EtCO2, 3)))
		r.sendReadings(newReading("a", nulls[0]))
		r.acknowledgeAllAlerts()
		r.sendValuesEvery30Seconds(28, nulls...)
		r.acknowledgeAllAlerts()
		r.assertOpenAlerts("high Arterial mean low", "high End-tidal CO2 low", "medium End-tidal CO2 probe off", "medium SpO2 probe off")
		r.sendValuesEvery30Seconds(10, nulls...)
		r.restartMonitor()
		r.sendValuesEvery30Seconds(1, nulls...)
		r.assertOpenAlerts("medium SpO2 probe off")

		r.sendReadings(newReading("a", newValue(vitals.EtCO2, 38)))
		r.sendValuesEvery30Seconds(32, nulls...) // the new alert is not acknowledged
		r.assertOpenAlerts("medium SpO2 probe off", "medium End-tidal CO2 probe off")
	})
}

// recoverRelease1Pressure leaves the monitor as it is after an upgrade from release 1.0, which saved
// value under the cuff's name in the journal, and with extra in the history. beforeUpgrade may be nil.
func (r *monitorFixture) recoverRelease1Pressure(value vitals.Value, extra string, beforeUpgrade func()) {
	r.admitPatient("Ash", "1", "a")
	reading := newReading("a", value)
	r.sendReadings(reading)
	if beforeUpgrade != nil {
		beforeUpgrade()
	}
	r.advanceFakeTime(5 * time.Second)
	r.stopMonitor()
	reading.Extra = extra
	must.PanicOnError(history.New(r.db).Append(r.ctx, []vitals.Reading{reading}))
	r.stopMonitor = r.startMonitor(r.broker)
	r.broadcastWriterWatermark(vitals.Now())
	r.advanceFakeTime(5 * time.Second)
}

func TestRestore_RenamesArterialAlertsOfRelease1(t *testing.T) {
	const arterialExtra = `{"pressure_source":"arterial"}`
	lowPressure := newValue(vitals.Systolic, 62)
	t.Run("breach", func(t *testing.T) {
		runMonitorOnFakeTime(t, func(t *testing.T, r *monitorFixture) {
			var alertID string
			r.recoverRelease1Pressure(lowPressure, arterialExtra, func() {
				alertID = r.assertOpenAlerts("high Systolic pressure low")[0].ID
				r.acknowledgeAllAlerts()
			})
			must.Equal(t, r.assertOpenAlerts("high Arterial systolic low")[0].ID, alertID)
			r.assertTileSummary("1", "arterial_systolic=62 high:breach")
			r.sendValuesEvery30Seconds(2, newValue(vitals.ArterialSystolic, 120))
			r.assertTileSummary("1", "arterial_systolic=120")
		})
	})
	t.Run("breach that has alerted under both names", func(t *testing.T) {
		runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
			r.recoverRelease1Pressure(lowPressure, arterialExtra, func() { r.sendReadings(newReading("a", newValue(vitals.ArterialSystolic, 60))) })
			r.assertTileSummary("1", "arterial_systolic=60 high:breach")
		})
	})
	t.Run("probe off", func(t *testing.T) {
		runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
			r.recoverRelease1Pressure(vitals.Value{Measure: vitals.Systolic, IsNull: true}, arterialExtra, nil)
			r.assertOpenAlerts("medium Arterial systolic probe off")
			r.sendValuesEvery30Seconds(2, newValue(vitals.ArterialSystolic, 120))
			r.assertTileSummary("1", "arterial_systolic=120")
		})
	})
	t.Run("cuff", func(t *testing.T) {
		runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
			r.recoverRelease1Pressure(lowPressure, "", nil)
			r.assertOpenAlerts("high Systolic pressure low")
		})
	})
}

// BenchmarkMonitor_CostPerValue measures the time that one value takes from a device's JSON through the
// queue and the alert rules, in readings of 5 and of 30 measures.
func BenchmarkMonitor_CostPerValue(b *testing.B) {
	fields := strings.Fields(`"heart_rate":72 "spo2":97 "respiratory_rate":16 "temperature":37 "pulse":71 "systolic":120 "diastolic":80 "mean_pressure":93
		"arterial_systolic":118 "arterial_diastolic":70 "arterial_mean":86 "pulmonary_systolic":25 "pulmonary_diastolic":10 "pulmonary_mean":15 "cvp":8 "icp":9
		"etco2":38 "fio2":40 "oxygen_flow":2 "peep":5 "peak_pressure":22 "tidal_volume":450 "minute_volume":7.2 "perfusion_index":3.1 "weight":80
		"spo2_2":96 "pulse_2":70 "temperature_2":37.1 "temperature_3":36.9 "respiratory_rate_2":17`)
	const deviceCount, batchCount = 100, 50
	for _, measureCount := range []int{5, 30} {
		b.Run(fmt.Sprint(measureCount), func(b *testing.B) {
			r, _ := newHospitalFixture(b, deviceCount, 0)
			last := r.admitPatient("Last", "1", "last")
			groups := must.Get(r.client.WatchWard(r.ctx, icuWardID))
			body := []byte("{" + strings.Join(fields[:measureCount], ",") + "}")
			for b.Loop() {
				for range batchCount {
					var e envelope.Envelope
					for i := range deviceCount {
						m := ingest.Message{Device: fmt.Sprint("d", i), Payload: body, ReceivedAt: vitals.Now()}
						e.Readings = append(e.Readings, payload.Decode(m, payload.DecodeOptions{}).Readings...)
					}
					must.PanicOnError(r.broker.Publish(r.ctx, topology.MonitorQueue, e.Encode()))
				}
				r.publishEnvelope(envelope.Envelope{Readings: []vitals.Reading{newHeartRateReading("last", 70)}})
				for events := range groups {
					if events[0].Name == monitorapi.ReadingEventName && decodeEvent[monitorapi.ReadingUpdate](events[0]).PatientID == last {
						break
					}
				}
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*batchCount*deviceCount*measureCount), "ns/value")
		})
	}
}

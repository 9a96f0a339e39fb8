package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/wardwire/wardwire/internal/cli/apiclient"
	"github.com/wardwire/wardwire/internal/cli/provision"
	"github.com/wardwire/wardwire/internal/cli/simulator"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/platform/charset"
)

type simulatorCmd struct {
	APIFlags
	Files     []string                 `arg:"" optional:"" help:"Recordings to replay, one a bed, as CSV, xlsx or the .hea file of a WFDB record."`
	MQTT      string                   `name:"hub" default:"localhost:8883" placeholder:"ADDR" help:"The hub's MQTT port (${default})."`
	Beds      int                      `default:"12" help:"How many patients to invent, when there are no recordings."`
	Seed      uint64                   `default:"1" help:"Which patients to invent."`
	Profile   simulator.Profile        `name:"care" default:"general" enum:"general,intensive_care,children" help:"What kind of patients to invent (${enum}). The last two also send device alarms."`
	Interval  map[string]time.Duration `placeholder:"heart_rate=30s" help:"How often to report a measure, unless the hub says; systolic stands for the cuff."`
	History   time.Duration            `help:"How much of each invented patient's past to send first."`
	Waveforms bool                     `help:"Give invented patients ECG, pleth, respiration, arterial pressure and CO2 traces."`
	RealTime  bool                     `help:"Play recordings at their own pace, rather than all at once, ending now."`
	Speed     float64                  `default:"1" help:"How many simulated seconds pass in a real one."`
	Duration  time.Duration            `help:"Stop after this long. By default, when recordings end or at Ctrl-C."`
	CSVEncodingFlag
}

func (simulatorCmd) Help() string {
	return "Each run makes a new ward, named sim, sim-2 and so on, with its own patients and devices."
}

func (c simulatorCmd) Run(ctx context.Context, api *apiSession) error {
	if c.Beds < 1 {
		return errors.New("--beds must be 1 or more")
	}
	if _, _, err := net.SplitHostPort(c.MQTT); err != nil {
		return fmt.Errorf("write --hub as localhost:8883: %w", err)
	}
	simulation, err := simulator.New(simulator.Config{
		HubMQTTAddr: c.MQTT, Intervals: c.Interval, SpeedMultiplier: c.Speed, HistoryDuration: c.History, Logger: newLogger(slog.LevelInfo),
	})
	if err != nil {
		return err
	}
	w, err := newSimulationWardWithUnusedID(ctx, api.Client)
	if err != nil {
		return err
	}
	simulatedPatients, historyDuration, err := c.buildSimulatedPatients(w.ID)
	if err != nil {
		return err
	}
	beds, _, err := createSimulatedWard(ctx, api.Client, w, simulatedPatients, historyDuration)
	if err != nil {
		return err
	}
	fmt.Fprintf(os.Stderr, "Playing on ward %s. Beds: %d.\n", w.ID, len(beds))

	if c.Duration > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, c.Duration)
		defer cancel()
	}
	err = simulation.Run(ctx, beds...)
	counts := simulation.GetReadingCounts()
	result := jsonObject{"ward": w.ID, "sent": counts.Sent, "acknowledged": counts.Acknowledged, "refused": counts.RefusedByHub}
	summary := "Sent {sent} readings: {acknowledged} were acknowledged, and {refused} of those refused."
	if sampleCount := simulation.GetAcknowledgedSampleCount(); sampleCount > 0 {
		result["samples"] = sampleCount
		summary += " The hub acknowledged {samples} waveform samples."
	}
	return errors.Join(err, api.printResult(result, summary))
}

// buildSimulatedPatients returns the patients to simulate, with record numbers derived from wardID
// so that no real patient has them. historyDuration is how far in the past the readings start.
func (c simulatorCmd) buildSimulatedPatients(wardID string) (simulatedPatients []simulatedPatient, historyDuration time.Duration, err error) {
	for _, file := range c.Files {
		patient, duration, err := c.loadRecordedPatient(file)
		if err != nil {
			return nil, 0, fmt.Errorf("%s: %w", file, err)
		}
		if !c.RealTime {
			historyDuration = max(historyDuration, duration)
		}
		simulatedPatients = append(simulatedPatients, patient)
	}
	if len(c.Files) == 0 {
		historyDuration = c.History
		for n := range c.Beds {
			generated := simulator.NewPatient(c.Seed, n)
			patient := newSyntheticPatient(generated)
			if c.Waveforms {
				patient.waveformSource = simulator.Traces{Patient: generated, HasInvasiveSignals: true}
			}
			simulatedPatients = append(simulatedPatients, patient)
		}
	}
	for i := range simulatedPatients {
		simulatedPatients[i].demographics.MRN = fmt.Sprintf("%s/%d", strings.ToUpper(wardID), i+1)
	}
	return simulatedPatients, historyDuration, nil
}

// loadRecordedPatient returns a patient who replays file, and the length of the recording.
func (c simulatorCmd) loadRecordedPatient(file string) (simulatedPatient, time.Duration, error) {
	patient := simulatedPatient{demographics: ward.Demographics{FamilyName: strings.TrimSuffix(filepath.Base(file), filepath.Ext(file))}}
	if strings.EqualFold(filepath.Ext(file), ".hea") {
		replay, err := simulator.OpenRecordReplay(file)
		if err != nil {
			return patient, 0, err
		}
		replay.IsRealTime = c.RealTime
		patient.readingSource = simulator.ReadingBatch{}
		patient.waveformSource = replay
		return patient, replay.GetDuration(), nil
	}
	recording, err := readRecording(file, c.Encoding)
	if err != nil {
		return patient, 0, err
	}
	printIgnoredColumns(file, recording.IgnoredColumnNames)
	patient.readingSource = recording
	if !c.RealTime {
		patient.readingSource = recording.ToReadingsEndingAt(time.Now())
	}
	return patient, recording.Duration(), nil
}

func readRecording(path string, encoding charset.Encoding) (*simulator.Recording, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return simulator.ReadRecording(file, charset.EncodingChoice{FileEncoding: encoding})
}

// newSimulationWardWithUnusedID returns a ward whose id is not in use, so that simulated readings never reach a
// real ward.
func newSimulationWardWithUnusedID(ctx context.Context, api *apiclient.Client) (ward.Ward, error) {
	wards, err := apiclient.ListAllItems[ward.Ward](ctx, api, "/wards")
	candidate := ward.Ward{ID: "sim", Name: "Simulation"}
	for n := 2; slices.ContainsFunc(wards, func(w ward.Ward) bool { return w.ID == candidate.ID }); n++ {
		candidate = ward.Ward{ID: fmt.Sprint("sim-", n), Name: fmt.Sprint("Simulation ", n)}
	}
	return candidate, err
}

// A simulatedPatient holds a simulated patient's demographics and the source of the readings that
// the patient's device sends.
type simulatedPatient struct {
	demographics   ward.Demographics
	readingSource  simulator.ReadingSource
	waveformSource simulator.WaveformSource // nil for none
}

func newSyntheticPatient(p simulator.Patient) simulatedPatient {
	return simulatedPatient{demographics: ward.Demographics{MRN: p.MRN, FamilyName: p.FamilyName, GivenName: p.GivenName, BirthDate: p.BirthDate}, readingSource: p}
}

// createSimulatedWard creates the ward w, with a bed, a patient and a linked device for each of
// simulatedPatients. It returns the simulator's beds and the patients' ids.
func createSimulatedWard(ctx context.Context, api *apiclient.Client, w ward.Ward, simulatedPatients []simulatedPatient, historyDuration time.Duration) (beds []simulator.Bed, patientIDs []string, err error) {
	details := make([]ward.Demographics, len(simulatedPatients))
	for i, patient := range simulatedPatients {
		details[i] = patient.demographics
		details[i].IsSimulated = true
	}
	provisioned, err := provision.CreatePopulatedWard(ctx, api, w, details, time.Now().Add(-historyDuration-time.Hour))
	if err != nil {
		return nil, nil, err
	}
	for i, bed := range provisioned {
		credentials, err := bed.DeviceCredentials.ToDeviceCredentials()
		if err != nil {
			return nil, nil, err
		}
		beds = append(beds, simulator.Bed{Credentials: credentials, Source: simulatedPatients[i].readingSource, Waveforms: simulatedPatients[i].waveformSource})
		patientIDs = append(patientIDs, bed.PatientID)
	}
	return beds, patientIDs, nil
}

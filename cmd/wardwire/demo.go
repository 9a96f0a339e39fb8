package main

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/wardwire/wardwire/device"
	"github.com/wardwire/wardwire/internal/app"
	"github.com/wardwire/wardwire/internal/cli/apiclient"
	"github.com/wardwire/wardwire/internal/cli/simulator"
	"github.com/wardwire/wardwire/internal/domain/access"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/vitals"
)

const demoHistoryDuration = 6 * time.Hour

var demoWards = []struct {
	id, name                string
	profile                 simulator.Profile
	bedCount, occupiedCount int
	scenarios               map[int]simulator.Scenario // by bed index
}{
	{"acute", "Acute medicine", simulator.ProfileGeneral, 16, 15, map[int]simulator.Scenario{2: simulator.ScenarioDeterioration, 6: simulator.ScenarioProbeOff, 9: simulator.ScenarioOffline}},
	{"surgery", "Surgery", simulator.ProfileGeneral, 8, 6, nil},
	{"icu", "Intensive care", simulator.ProfileIntensiveCare, 6, 6, map[int]simulator.Scenario{1: simulator.ScenarioArrhythmia}},
	{"children", "Children's ward", simulator.ProfileChildren, 6, 5, map[int]simulator.Scenario{1: simulator.ScenarioProbeOff, 2: simulator.ScenarioLowBattery}},
}

// demoReportingIntervals is how often each measure is sent in the demo. The intervals are shorter
// than the simulator's defaults, so that the board updates visibly.
var demoReportingIntervals = device.Intervals{
	vitals.HeartRate: 5 * time.Second, vitals.SpO2: 5 * time.Second, vitals.RespiratoryRate: 5 * time.Second,
	vitals.Systolic: 2 * time.Minute,
}

type demoCmd struct {
	HTTP string `name:"http" default:"127.0.0.1:0" placeholder:"ADDR" help:"Where to serve the dashboard. By default, a free port on loopback."`
}

func (c demoCmd) Run(ctx context.Context) error {
	dir, err := os.MkdirTemp("", "wardwire-demo-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)

	group, groupCtx := errgroup.WithContext(ctx)
	log, started := newLogger(slog.LevelWarn), make(chan app.StartupInfo, 1)
	// The server has a separate context and stops after the simulated devices, so that their last
	// readings are acknowledged.
	serverCtx, stop := context.WithCancel(context.WithoutCancel(ctx))
	group.Go(func() error {
		return app.Run(serverCtx, app.Config{
			Options:       app.Options{HTTP: c.HTTP, MQTT: "127.0.0.1:0", HTTPS: "127.0.0.1:0"},
			DataDirectory: dir, Version: getVersion(), Log: log,
			OnStarted: func(server app.StartupInfo) { started <- server },
		})
	})
	group.Go(func() (err error) {
		defer stop()
		select {
		case server := <-started:
			err = runDemoSimulation(groupCtx, dir, server, log)
		case <-groupCtx.Done():
		}
		if groupCtx.Err() != nil {
			return nil // interrupted by Ctrl-C, or the server goroutine returns the cause
		}
		return err
	})
	return group.Wait()
}

func runDemoSimulation(ctx context.Context, dir string, server app.StartupInfo, log *slog.Logger) error {
	api, err := APIFlags{ServerFlags: ServerFlags{DataDirectoryFlag{dir}, server.URL}}.openSession()
	if err != nil {
		return err
	}
	var beds []simulator.Bed
	for _, plan := range demoWards {
		w := ward.Ward{ID: plan.id, Name: plan.name}
		var patientSources []simulatedPatient
		for i := range plan.bedCount {
			w.BedLabels = append(w.BedLabels, strconv.Itoa(i+1))
			if i < plan.occupiedCount {
				patient := simulator.NewPatient(1, len(beds)+i).WithProfile(plan.profile, i, time.Now())
				patient.Scenario = plan.scenarios[i]
				source := newSyntheticPatient(patient)
				if plan.profile != simulator.ProfileGeneral {
					source.waveformSource = simulator.Traces{Patient: patient, HasInvasiveSignals: plan.profile == simulator.ProfileIntensiveCare}
				}
				patientSources = append(patientSources, source)
			}
		}
		wardBeds, patients, err := createSimulatedWard(ctx, api.Client, w, patientSources, demoHistoryDuration)
		if err != nil {
			return err
		}
		beds = append(beds, wardBeds...)
		if err := api.Do(ctx, http.MethodPut, apiclient.FormatPath("/wards/%s/layout", w.ID), jsonObject{"preset": plan.profile}, nil); err != nil {
			return err
		}
		if err := recordDemoObservations(ctx, api.Client, plan.profile, patients[:len(patients)-1]); err != nil { // the last patient is left overdue
			return err
		}
	}
	if err := api.Do(ctx, http.MethodPost, "/users", jsonObject{"id": "demo", "name": "Demo", "role": access.RoleAdmin}, nil); err != nil {
		return err
	}
	link, err := createSignInLink(ctx, api.Client, "demo")
	if err != nil {
		return err
	}
	simulation, err := simulator.New(simulator.Config{HubMQTTAddr: server.MQTTAddress, Intervals: demoReportingIntervals, HistoryDuration: demoHistoryDuration, Logger: log})
	if err != nil {
		return err
	}
	fmt.Printf("A simulated hospital is running, with %d invented patients. Open this link, which signs in once:\n\n  %s\n\n", len(beds), link)
	fmt.Printf("For another: wardwire user link demo --data %s --url %s\nCtrl-C stops it and deletes its data.\n", dir, server.URL)
	return simulation.Run(ctx, beds...)
}

// recordDemoObservations records, for each of patientIDs, the observations that the score of a patient
// with profile needs in addition to device readings.
func recordDemoObservations(ctx context.Context, api *apiclient.Client, profile simulator.Profile, patientIDs []string) error {
	round := jsonObject{"consciousness": "alert", "oxygen": profile == simulator.ProfileIntensiveCare}
	if profile == simulator.ProfileChildren {
		round["respiratory_distress"] = "none"
		round["capillary_refill"] = 2
	}
	for _, id := range patientIDs {
		path := apiclient.FormatPath("/patients/%s/observations", id)
		if err := api.Do(ctx, http.MethodPost, path, round, nil); err != nil {
			return err
		}
	}
	return nil
}

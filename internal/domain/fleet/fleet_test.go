package fleet_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/domain/fleet"
	"github.com/wardwire/wardwire/internal/domain/profile"
	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func TestFleet_AddsListsAndUpdatesDevices(t *testing.T) {
	forEachStore(t, func(t *testing.T, h *testHost) {
		h.addDevices(fleet.DeviceDetails{ID: "gw"}, fleet.DeviceDetails{ID: "b", GatewayID: "gw", HomeWardID: "icu", Label: "Säule <3>"}, fleet.DeviceDetails{ID: "a", GatewayID: "gw"})
		assertUserError(t, discardResult(h.AddDevice(h.ctx, fleet.DeviceDetails{ID: "a"})), apperr.Conflict, "exists")
		assertUserError(t, discardResult(h.AddDevice(h.ctx, fleet.DeviceDetails{ID: "by-hand:a"})), apperr.Invalid, "by hand")
		assertUserError(t, discardResult(h.AddDevice(h.ctx, fleet.DeviceDetails{ID: ".."})), apperr.Invalid, "no URL")
		assertUserError(t, discardResult(h.GetDevice(h.ctx, "no\x00such")), apperr.NotFound, "no device")
		for expected, d := range map[string]fleet.DeviceDetails{
			"1 to 64":     {ID: "a/b"},
			"no gateway":  {ID: "c", GatewayID: "absent"},
			"no model":    {ID: "c", ModelID: "absent"},
			"own gateway": {ID: "c", GatewayID: "c"},
			"one line":    {ID: "c", Label: "a\nb"},
			"up to 200":   {ID: "c", HomeWardID: strings.Repeat("é", 201)},
		} {
			assertUserError(t, discardResult(h.AddDevice(h.ctx, d)), apperr.Invalid, expected)
		}

		page := must.Get(h.ListDevices(h.ctx, "", 2))
		rest := must.Get(h.ListDevices(h.ctx, page.NextCursor, 2))
		if formatDeviceIDs(page.Items) != "a b" || formatDeviceIDs(rest.Items) != "gw" || rest.NextCursor != "" {
			t.Errorf("got pages %v and %v", page, rest)
		}

		must.Get(h.UpdateDeviceDetails(h.ctx, "b", func(d *fleet.DeviceDetails) { d.GatewayID = "" }))
		if got := must.Get(h.GetDevice(h.ctx, "b")).DeviceDetails; got != (fleet.DeviceDetails{ID: "b", HomeWardID: "icu", Label: "Säule <3>"}) {
			t.Errorf("got %+v", got)
		}
		assertUserError(t, discardResult(h.UpdateDeviceDetails(h.ctx, "b", func(d *fleet.DeviceDetails) { d.ID = "a" })), apperr.Invalid, "cannot be changed")
		assertUserError(t, discardResult(h.UpdateDeviceDetails(h.ctx, "b", func(d *fleet.DeviceDetails) { d.GatewayID = "absent" })), apperr.Invalid, "no gateway")
	})
}

func TestListDevices_FiltersByHomeWardInIDOrder(t *testing.T) {
	forEachStore(t, func(t *testing.T, h *testHost) {
		h.addDevices(fleet.DeviceDetails{ID: "d", HomeWardID: "icu"}, fleet.DeviceDetails{ID: "b", HomeWardID: "icu"}, fleet.DeviceDetails{ID: "c"},
			fleet.DeviceDetails{ID: "a", HomeWardID: "icu2"}, fleet.DeviceDetails{ID: "e", HomeWardID: "icu"})
		h.syncAndListNotifiedDevices()
		for id, ward := range map[string]string{"c": "icu", "d": "icu2", "e": ""} {
			must.Get(h.UpdateDeviceDetails(h.ctx, id, func(d *fleet.DeviceDetails) { d.HomeWardID = ward }))
		}
		h.syncAndListNotifiedDevices()
		for asked, expected := range map[[2]string]string{
			{"", ""}: "a b c d e", {"", "c"}: "d e", {"icu", ""}: "b c", {"icu", "b"}: "c", {"icu2", ""}: "a d", {"hdu", ""}: "",
		} {
			if got := formatDeviceIDs(slices.Collect(h.directory.ListDevices(asked[0], asked[1]))); got != expected {
				t.Errorf("Devices%q = %q, expected %q", asked, got, expected)
			}
		}
		if moved := slices.Collect(h.directory.ListDevices("", "c"))[0]; moved.HomeWardID != "icu2" {
			t.Errorf("the whole list still has %+v", moved)
		}
	})
}

func newModelWithTopics(id string, topics ...string) fleet.Model {
	m := fleet.Model{ID: id, PayloadProfile: &profile.Profile{}}
	for _, topic := range topics {
		m.PayloadProfile.TopicRoutes = append(m.PayloadProfile.TopicRoutes, profile.Route{TopicPattern: topic, BareValueMeasure: vitals.HeartRate})
	}
	return m
}

func TestCanPublishFor_AuthorizesGatewayOnlyForOwnDevices(t *testing.T) {
	forEachStore(t, func(t *testing.T, h *testHost) {
		must.Get(h.PutModel(h.ctx, newModelWithTopics("left", "{id}/+/hr")))
		must.Get(h.PutModel(h.ctx, newModelWithTopics("right", "+/{id}/hr")))
		h.addDevices(fleet.DeviceDetails{ID: "top"}, fleet.DeviceDetails{ID: "gw", GatewayID: "top"}, fleet.DeviceDetails{ID: "stranger", ModelID: "left"},
			fleet.DeviceDetails{ID: "l", GatewayID: "gw", ModelID: "left"}, fleet.DeviceDetails{ID: "r", GatewayID: "gw", ModelID: "right"})
		h.syncAndListNotifiedDevices()
		for _, c := range []struct{ sender, topic, expected string }{
			{"gw", "devices/l/readings", "l"},
			{"gw", "devices/gw/readings", "gw"},
			{"gw", "devices/stranger/readings", "gw"},
			{"gw", "devices/l/config", "gw"},
			{"top", "devices/l/readings", "top"},
			{"l", "devices/r/readings", "l"},
			{"l", "devices/gw/readings", "l"},
			{"", "devices/top/readings", ""},
			{"gw", "l/x/hr", "l"},
			{"gw", "x/r/hr", "r"},
			{"gw", "r/x/hr", "gw"}, // the topic of another model
			{"gw", "l/r/hr", "gw"}, // ambiguous between two devices
			{"gw", "stranger/x/hr", "gw"},
		} {
			if got := h.directory.ResolveDeviceFromTopic(c.sender, c.topic); got != c.expected {
				t.Errorf("ResolveDevice(%q, %q) = %q, expected %q", c.sender, c.topic, got, c.expected)
			}
		}
		if h.directory.GetPayloadProfile("l").TopicRoutes[0].TopicPattern != "{id}/+/hr" || h.directory.GetPayloadProfile("gw") != nil || h.directory.GetPayloadProfile("absent") != nil {
			t.Error("a device has the wrong profile")
		}

		assertCanPublish := func(expected bool, when string) {
			t.Helper()
			if h.syncAndListNotifiedDevices(); h.directory.CanPublishFor("gw", "l") != expected || (h.directory.ResolveDeviceFromTopic("gw", "l/x/hr") == "l") != expected {
				t.Errorf("%s: CanPublishFor or ResolveDevice is not %v", when, expected)
			}
		}
		must.Get(h.RevokeDevice(h.ctx, "l"))
		assertCanPublish(false, "revoked")
		must.Get(h.UpdateDeviceDetails(h.ctx, "l", func(d *fleet.DeviceDetails) { d.Label = "found" }))
		assertCanPublish(false, "edited")
		must.Get(h.ReinstateDevice(h.ctx, "l"))
		assertCanPublish(true, "reinstated")
		must.Get(h.RevokeDevice(h.ctx, "l"))
		h.issueCredential("l")
		assertCanPublish(true, "given a new certificate")
		must.Get(h.RevokeDevice(h.ctx, "gw"))
		assertCanPublish(false, "with its gateway revoked")
	})
}

func TestOnDeviceChanged_NotifiesOnlyAffectedDevices(t *testing.T) {
	forEachStore(t, func(t *testing.T, h *testHost) {
		must.Get(h.PutModel(h.ctx, fleet.Model{ID: "m"}))
		h.addDevices(fleet.DeviceDetails{ID: "old"}, fleet.DeviceDetails{ID: "new"})
		h.syncAndListNotifiedDevices()
		assertNotified := func(err error, expected ...string) {
			t.Helper()
			if got := h.syncAndListNotifiedDevices(); err != nil || !slices.Equal(got, expected) {
				t.Errorf("notified of %q, expected %q; %v", got, expected, err)
			}
		}
		assertNotified(discardResult(h.AddDevice(h.ctx, fleet.DeviceDetails{ID: "d", GatewayID: "old", ModelID: "m"})), "d", "old")
		assertNotified(discardResult(h.UpdateDeviceDetails(h.ctx, "d", func(d *fleet.DeviceDetails) { d.GatewayID = "new" })), "d", "new", "old")
		assertNotified(discardResult(h.RevokeDevice(h.ctx, "d")), "d", "new")
		assertNotified(discardResult(h.PutModel(h.ctx, newModelWithTopics("m", "hr"))), "")
		assertNotified(discardResult(h.SetFleetIntervals(h.ctx, fleet.ReportingIntervals{"spo2": 5})), "")
	})
}

func TestGetInterval_PrefersDeviceThenModelThenFleet(t *testing.T) {
	forEachStore(t, func(t *testing.T, h *testHost) {
		must.Get(h.PutModel(h.ctx, fleet.Model{ID: "m", ReportingIntervals: fleet.ReportingIntervals{"heart_rate": 20, "diastolic": 300}}))
		h.addDevices(fleet.DeviceDetails{ID: "own", ModelID: "m"}, fleet.DeviceDetails{ID: "modelled", ModelID: "m"}, fleet.DeviceDetails{ID: "plain"})
		if h.syncAndListNotifiedDevices(); string(h.directory.GetDeviceConfigJSON("plain")) != `{"intervals":{}}` {
			t.Errorf("with nothing set: %s", h.directory.GetDeviceConfigJSON("plain"))
		}
		must.Get(h.SetFleetIntervals(h.ctx, fleet.ReportingIntervals{"heart_rate": 30, "spo2": 15}))
		must.Get(h.SetDeviceIntervals(h.ctx, "own", fleet.ReportingIntervals{"heart_rate": 10, "temperature": 120}))
		h.syncAndListNotifiedDevices()
		for _, c := range []struct {
			device, measure string
			seconds         time.Duration
		}{
			{"own", "heart_rate", 10}, {"modelled", "heart_rate", 20}, {"plain", "heart_rate", 30}, {"plain", "pulse", 60},
			{"own", "systolic", 300}, {"own", "mean_pressure", 300}, {"plain", "diastolic", 900},
			{"own", "temperature", 120}, {"plain", "temperature", 0}, {"plain", "unknown", 0},
		} {
			if got := h.directory.GetReportingInterval(c.device, c.measure); got != c.seconds*time.Second {
				t.Errorf("Interval(%s, %s) = %v", c.device, c.measure, got)
			}
		}
		if got := string(h.directory.GetDeviceConfigJSON("own")); got != `{"intervals":{"heart_rate":10,"spo2":15,"systolic":300,"temperature":120}}` {
			t.Errorf("got %s", got)
		}
		for expected, in := range map[string]fleet.ReportingIntervals{
			"no measure":   {"hr": 30},
			"from 1 to":    {"spo2": 0},
			"86400":        {"spo2": 86401},
			"one interval": {"systolic": 60, "diastolic": 120},
		} {
			assertUserError(t, discardResult(h.SetDeviceIntervals(h.ctx, "own", in)), apperr.Invalid, expected)
		}
	})
}

func TestPutMeasure_DefinesMeasureWithFixedUnit(t *testing.T) {
	forEachStore(t, func(t *testing.T, h *testHost) {
		tcpco2 := vitals.Measure{Name: "tcpco2", MeasureSettings: vitals.MeasureSettings{Unit: "mm[Hg]", MaxPossible: 150}}
		model := fleet.Model{ID: "capno", PayloadProfile: &profile.Profile{TargetsByFieldName: map[string]string{"co2": "tcpco2"}}}
		assertUserError(t, discardResult(h.PutModel(h.ctx, model)), apperr.Invalid, "not a measure")
		must.Get(h.PutSiteMeasure(h.ctx, tcpco2))
		must.Get(h.PutModel(h.ctx, model))
		must.Get(h.SetFleetIntervals(h.ctx, fleet.ReportingIntervals{"tcpco2": 5}))
		tcpco2.MaxPossible = 200
		must.Get(h.PutSiteMeasure(h.ctx, tcpco2))
		assertUserError(t, discardResult(h.PutSiteMeasure(h.ctx, vitals.Measure{Name: "tcpco2", MeasureSettings: vitals.MeasureSettings{Unit: "kPa", MaxPossible: 20}})), apperr.Conflict, "another unit")
		assertUserError(t, discardResult(h.PutSiteMeasure(h.ctx, vitals.Measure{Name: "spo2", MeasureSettings: vitals.MeasureSettings{Unit: "%", MaxPossible: 100}})), apperr.Invalid, "already has a meaning")
		if h.syncAndListNotifiedDevices(); h.directory.GetCatalog().Find(tcpco2.Name).MaxPossible != 200 || h.directory.GetReportingInterval("any", "tcpco2") != 5*time.Second {
			t.Errorf("got %v every %v", h.directory.GetCatalog().Find(tcpco2.Name), h.directory.GetReportingInterval("any", "tcpco2"))
		}
	})
}

func TestDeleteModel_ConflictsWithConcurrentUse(t *testing.T) {
	forEachStore(t, func(t *testing.T, h *testHost) {
		must.Get(h.PutModel(h.ctx, fleet.Model{ID: "m"}))
		h.runBeforeNextCommit(func() { h.addDevices(fleet.DeviceDetails{ID: "d", ModelID: "m"}) })
		assertUserError(t, h.DeleteModel(h.ctx, "m"), apperr.Conflict, `device "d"`)

		must.Get(h.UpdateDeviceDetails(h.ctx, "d", func(d *fleet.DeviceDetails) { d.ModelID = "" }))
		h.runBeforeNextCommit(func() { must.PanicOnError(h.DeleteModel(h.ctx, "m")) })
		assertUserError(t, discardResult(h.AddDevice(h.ctx, fleet.DeviceDetails{ID: "e", ModelID: "m"})), apperr.Invalid, "no model")
		if left := must.Get(h.ListModels(h.ctx)); len(left) > 0 {
			t.Errorf("left %v", left)
		}
	})
}

package api

import (
	"cmp"
	"context"
	"net/http"

	"github.com/wardwire/wardwire/internal/domain/access"
	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/vitals"
)

func (s *Server) addMeasureRoutes() {
	addJSONRoute(s, route{operationID: "list-measures", methodAndPath: "GET /measures", requiredPermission: access.PermissionReadOwnSession, skipAudit: true,
		summary: "List the built-in measures and the site's own"}, s.listMeasures)
	addJSONRoute(s, route{operationID: "create-measure", methodAndPath: "POST /measures", requiredPermission: access.PermissionManageDevices, successStatus: http.StatusCreated,
		summary: "Define a measure of the site's own, unless the name is in use"}, s.createSiteMeasure)
	addJSONRoute(s, route{operationID: "get-measure", methodAndPath: "GET /measures/{id}", requiredPermission: access.PermissionReadDevices, skipAudit: true,
		summary: "Show a measure of the site's own, as it was defined"}, s.getSiteMeasure)
	addJSONRoute(s, route{operationID: "put-measure", methodAndPath: "PUT /measures/{id}", requiredPermission: access.PermissionManageDevices,
		summary: "Define a measure of the site's own, or replace its settings"}, s.putSiteMeasure)
}

// A measureView is a row of the measure catalog, with every default applied.
type measureView struct {
	Name                   string               `json:"name"`
	Unit                   string               `json:"unit"`
	MinPossible            float64              `json:"min" doc:"The lowest possible value."`
	MaxPossible            float64              `json:"max" doc:"The highest possible value."`
	Label                  string               `json:"label"`
	Abbreviation           string               `json:"abbreviation"`
	Colour                 string               `json:"colour"`
	Decimals               int                  `json:"decimals"`
	DefaultIntervalSeconds int                  `json:"interval,omitempty" doc:"The seconds between values, unless an interval is set. Absent for a spot check."`
	DefaultLimits          vitals.MeasureLimits `json:"limits,omitzero" required:"false" doc:"The default limits for adults."`
	LOINCCodes             []string             `json:"loinc,omitempty"`
	MDCCode                int                  `json:"mdc,omitempty"`
	HL7Codes               []string             `json:"hl7_codes,omitempty"`
	Panel                  *pressurePanelView   `json:"panel,omitempty" doc:"The pressures that are measured and shown together with this one."`
	CuffMeasure            string               `json:"cuff,omitempty" doc:"The cuff pressure that this arterial pressure corresponds to."`
	ChartRange             []float64            `json:"chart_range,omitempty" doc:"The lowest and highest values that a chart always includes."`
	IsSiteDefined          bool                 `json:"own,omitempty" doc:"The site defined it."`
}

type pressurePanelView struct {
	Name         string   `json:"name"`
	Label        string   `json:"label"`
	Abbreviation string   `json:"abbreviation"`
	Measures     []string `json:"measures" doc:"Systolic, diastolic and mean."`
}

func newMeasureView(d *vitals.MeasureDefinition) measureView {
	view := measureView{
		Name: d.Name, Unit: d.Unit, MinPossible: d.MinPossible, MaxPossible: d.MaxPossible,
		ChartRange: d.ChartRange, CuffMeasure: d.CuffMeasure,
		Label: cmp.Or(d.ScreenName, d.DisplayName), Abbreviation: d.Abbreviation, Colour: d.Colour, Decimals: d.Decimals,
		DefaultIntervalSeconds: int(d.DefaultReportingInterval.Seconds()), DefaultLimits: d.DefaultLimits,
		LOINCCodes: d.LOINCCodes, MDCCode: d.MDCCode, HL7Codes: d.HL7Codes, IsSiteDefined: d.IsSiteDefined,
	}
	if p := d.Panel; p != nil {
		view.Panel = &pressurePanelView{Name: p.Name, Label: p.DisplayName, Abbreviation: p.Abbreviation, Measures: p.Measures[:]}
	}
	return view
}

func (s *Server) listMeasures(_ context.Context, in *Paging) (listResponse[measureView], error) {
	var all []measureView
	for _, d := range s.DeviceDirectory.GetCatalog().ListMeasures() {
		all = append(all, newMeasureView(d))
	}
	return paginateByIndex(all, *in), nil
}

func (s *Server) getSiteMeasure(ctx context.Context, in *idInput) (vitals.Measure, error) {
	settings, err := s.Fleet.GetSettings(ctx)
	if err != nil {
		return vitals.Measure{}, err
	}
	for _, m := range settings.SiteMeasures {
		if m.Name == in.ID {
			return m, nil
		}
	}
	return vitals.Measure{}, apperr.NotFound.New("site_measure_not_found", "the site has defined no measure {measure:q}", in.ID)
}

func (s *Server) createSiteMeasure(ctx context.Context, in *jsonBody[vitals.Measure]) (vitals.Measure, error) {
	_, err := s.Fleet.CreateSiteMeasure(ctx, in.Body)
	return in.Body, s.waitForFleetSync(ctx, err)
}

func (s *Server) putSiteMeasure(ctx context.Context, in *idBodyInput[vitals.MeasureSettings]) (vitals.Measure, error) {
	m := vitals.Measure{Name: in.ID, MeasureSettings: in.Body}
	_, err := s.Fleet.PutSiteMeasure(ctx, m)
	return m, s.waitForFleetSync(ctx, err)
}

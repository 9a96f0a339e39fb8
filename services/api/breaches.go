package api

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strconv"
	"time"

	"github.com/wardwire/wardwire/internal/domain/history"
	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/rpcapi/lookupapi"
	"github.com/wardwire/wardwire/internal/vitals"
)

const maxBreachQueryDays = 92

type breachQuery struct {
	WardID         string         `path:"id"`
	Measure        string         `query:"measure" required:"true" maxLength:"64"`
	UpperThreshold optionalNumber `query:"above" doc:"A number in the measure's own unit. Give this or below. A value equal to it does not count."`
	LowerThreshold optionalNumber `query:"below"`
	From           optionalTime   `query:"from" doc:"The first instant included. By default, 24 hours before to."`
	To             optionalTime   `query:"to" doc:"The first instant left out. By default, now."`
	Paging
}

// An optionalNumber is a finite number that a request may omit.
type optionalNumber struct {
	value float64
	isSet bool
}

func (n *optionalNumber) UnmarshalText(text []byte) error {
	value, err := strconv.ParseFloat(string(text), 64)
	if err != nil || math.IsNaN(value) || math.IsInf(value, 0) {
		return errors.New("not a number, written as 38.5")
	}
	*n = optionalNumber{value, true}
	return nil
}

type breachView struct {
	Patient          patientView `json:"patient"`
	BedAtFirstBreach string      `json:"bed,omitempty" doc:"Where the patient was at the first such value."`
	history.Breach
}

type breachList struct {
	Items                    []breachView `json:"items" nullable:"false" doc:"In order of first."`
	NextCursor               string       `json:"next,omitempty" doc:"The cursor of the next page. Absent on the last."`
	SearchedPatientCount     int          `json:"checked" doc:"How many patients' histories were searched."`
	InaccessiblePatientCount int          `json:"withheld" doc:"How many more were on the ward then, but have since gone to one that the caller does not see."`
}

func (s *Server) listBreaches(ctx context.Context, in *breachQuery) (breachList, error) {
	rc := getRequestContext(ctx)
	q, err := s.parseBreachQuery(in)
	if err != nil {
		return breachList{}, err
	}
	side := "above"
	if q.Threshold.Below {
		side = "below"
	}
	rc.auditEvent.Detail = fmt.Sprintf("%s %s %v from %s to %s", in.Measure, side, q.Threshold.Value, q.StartTime, q.EndTime)
	q.AccessScope = rc.getAccessScope()
	result, err := s.LookupClient.FindBreaches(ctx, q)
	if err != nil {
		return breachList{}, err
	}

	order := func(f lookupapi.PatientBreach) string {
		return store.FormatTimeKeyPart(f.FirstReadingAt) + f.Patient.ID
	}
	page := paginateByKey(result.PatientBreaches, order, in.Paging)
	for _, f := range page.Items {
		if err := rc.authorizeAndAuditPatients(f.Patient); err != nil {
			return breachList{}, err
		}
	}
	shown := newListResponse(page, func(f lookupapi.PatientBreach) breachView {
		return breachView{newPatientView(f.Patient), f.BedAtFirstBreach, f.Breach}
	})
	return breachList{Items: shown.Items, NextCursor: shown.NextCursor, SearchedPatientCount: result.SearchedPatientCount, InaccessiblePatientCount: result.OutOfScopePatientCount}, nil
}

// parseBreachQuery validates the request parameters in, and returns them as a lookup query with
// defaults applied. An invalid query is an error, because an empty result would imply that no
// patient had a breach.
func (s *Server) parseBreachQuery(in *breachQuery) (q lookupapi.BreachQuery, err error) {
	q.WardID = in.WardID
	q.EndTime = in.To.getOrDefault(vitals.Now())
	q.StartTime = in.From.getOrDefault(q.EndTime.Add(-24 * time.Hour))
	q.Threshold = history.Threshold{Measure: in.Measure, Value: in.UpperThreshold.value}
	if in.LowerThreshold.isSet {
		q.Threshold.Value = in.LowerThreshold.value
		q.Threshold.Below = true
	}
	definition := s.DeviceDirectory.GetCatalog().Find(in.Measure)
	if definition != nil {
		q.Threshold.Decimals = &definition.Decimals
	}
	switch {
	case definition == nil:
		err = apperr.Invalid.New("unknown_query_measure", "there is no measure {measure:q}; see "+apiPrefix+"/measures", in.Measure)
	case in.UpperThreshold.isSet == in.LowerThreshold.isSet:
		err = apperr.Invalid.New("threshold_required", "give either above or below")
	case q.StartTime >= q.EndTime:
		err = apperr.Invalid.New("period_reversed", "from must be before to")
	case q.EndTime.Sub(q.StartTime) > maxBreachQueryDays*24*time.Hour:
		err = apperr.Invalid.New("period_too_long", "ask about at most {max_days} days at a time", maxBreachQueryDays)
	}
	return q, err
}

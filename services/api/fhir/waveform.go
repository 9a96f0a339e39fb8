package fhir

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"

	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/internal/vitals/waveform"
)

const (
	// waveformIntervalMillis is the length of the aligned intervals at which runs are cut into Observations.
	waveformIntervalMillis vitals.Time = 10_000
	// maxSamplesPerPage ends a page early, so that its size does not depend on the signals' rates.
	maxSamplesPerPage = 1 << 20
	// waveformIDMarker separates the interval from the offset and the hash in a WaveformObservation's id.
	waveformIDMarker = ".w"
)

var procedureCategory = newTerminologyConcept("observation-category", "procedure")

// A WaveformObservation is an Observation of up to 10 seconds of one signal, with no gap.
type WaveformObservation struct {
	ResourceHeader
	Status          string             `json:"status"`
	Category        []*codeableConcept `json:"category"`
	Code            codeableConcept    `json:"code"`
	Subject         reference          `json:"subject"`
	EffectivePeriod struct {
		Start waveform.Time `json:"start"`
		End   waveform.Time `json:"end"`
	} `json:"effectivePeriod"`
	Device reference   `json:"device"`
	Value  sampledData `json:"valueSampledData"`
}

type sampledData struct {
	Origin       quantity   `json:"origin"`
	PeriodMillis float64    `json:"period"`
	Factor       float64    `json:"factor"`
	Dimensions   int        `json:"dimensions"`
	Data         sampleList `json:"data"`
}

// A sampleList is encoded as one string of integers separated by spaces.
type sampleList []int32

// MarshalText implements encoding.TextMarshaler.
func (samples sampleList) MarshalText() (text []byte, err error) {
	for i, sample := range samples {
		if i > 0 {
			text = append(text, ' ')
		}
		text = strconv.AppendInt(text, int64(sample), 10)
	}
	return text, nil
}

// ucumCodeByWaveformUnit lists the units that are known to have a UCUM code. Devices send free text.
var ucumCodeByWaveformUnit = map[string]string{
	"mV": "mV", "uV": "uV", "µV": "uV", "mmHg": "mm[Hg]", "mm[Hg]": "mm[Hg]", "kPa": "kPa", "%": "%", "Ohm": "Ohm",
}

func newSignalCode(name string) codeableConcept {
	code := codeableConcept{Text: name}
	if mdcCode := waveform.FindMDCCode(name); mdcCode != "" {
		code.Coding = append(code.Coding, coding{mdcSystemURI, mdcCode})
	}
	code.Coding = append(code.Coding, coding{waveform.NameSystemURI, name})
	return code
}

func truncateToWaveformInterval(t vitals.Time) vitals.Time { return t - t%waveformIntervalMillis }

// newWaveformObservation returns the Observation of run, which must lie within one interval.
func newWaveformObservation(patientID string, run waveform.Run) WaveformObservation {
	intervalStart := truncateToWaveformInterval(run.Start.ToMillis())
	identity := fmt.Appendf(nil, "%s %v %d %d", run.Device, run.Signal, run.Start.ToMillis(), run.Samples[0])
	// The offset precedes the hash, so that the ids of one interval sort oldest first.
	offsetMillis := int64(run.Start.ToMillis() - intervalStart)
	id := fmt.Sprintf("%s.%s%s%04x%.6x", patientID, strconv.FormatInt(int64(intervalStart), 36), waveformIDMarker, offsetMillis, sha256.Sum256(identity))
	o := WaveformObservation{
		ResourceHeader: ResourceHeader{"Observation", id}, Status: "final", Category: []*codeableConcept{procedureCategory},
		Code: newSignalCode(run.Name), Subject: reference{"Patient/" + patientID}, Device: reference{"Device/" + EncodeDeviceID(run.Device)},
		Value: sampledData{Origin: quantity{Value: run.Offset, Unit: run.Unit}, PeriodMillis: 1000 / run.Rate, Factor: run.Scale, Dimensions: 1, Data: run.Samples},
	}
	o.EffectivePeriod.Start = run.Start
	o.EffectivePeriod.End = run.GetSampleTime(len(run.Samples) - 1)
	if code := ucumCodeByWaveformUnit[run.Unit]; code != "" {
		o.Value.Origin.UnitSystem = ucumSystemURI
		o.Value.Origin.UnitCode = code
	}
	return o
}

// IsWaveformObservationID reports whether id is in the form of a WaveformObservation's id.
func IsWaveformObservationID(id string) bool {
	return strings.HasPrefix(id[max(0, strings.LastIndex(id, ".")):], waveformIDMarker)
}

// A WaveformSearch is an Observation search that selects waveforms. Its Span is widened to whole
// intervals, and its results are always oldest first.
type WaveformSearch struct {
	ObservationSearch
	SignalNames []string // the only signals that can match, or nil for any
	requiredID  string   // "" unless the search is a read
}

// SelectsWaveforms reports whether the category or code of s selects waveforms and excludes every
// other Observation. Waveforms are too large to be in a search that does not ask for them.
func (s *ObservationSearch) SelectsWaveforms() bool {
	return len(s.candidateKinds) == 0 && len(s.listSelectedSignals()) > 0
}

// listSelectedSignals returns those of the known signals, and of the signals that s names, that s selects.
func (s *ObservationSearch) listSelectedSignals() []string {
	names := slices.Clone(waveform.KnownSignalNames)
	for _, token := range parseSearchTokens(cmp.Or(s.query.Get("code"), s.query.Get("combo-code"))) {
		if token.system == waveform.NameSystemURI {
			names = append(names, token.code)
		}
	}
	return slices.DeleteFunc(names, func(name string) bool { return !s.selectsSignal(name) })
}

// ConvertToWaveformSearch returns s as a search for waveforms.
func (s *ObservationSearch) ConvertToWaveformSearch() (*WaveformSearch, error) {
	if s.query.Has("_sort") && !s.OldestFirst {
		return nil, apperr.Invalid.New("waveform_sort_unsupported", "waveforms are listed oldest first; leave _sort out, and use date")
	}
	search := &WaveformSearch{ObservationSearch: *s}
	if !s.selectsSignal("any other signal") {
		search.SignalNames = s.listSelectedSignals()
	}
	search.Span = vitals.AllTime // s.Span is narrowed by the cursor, as if the newest came first
	for _, date := range s.query["date"] {
		span, _ := parseDateSpan(date) // s was parsed from it
		search.Span = search.Span.Intersect(span)
	}
	if !search.Span.IsEmpty() {
		search.Span.From = truncateToWaveformInterval(max(search.Span.From, s.cursorTime))
		search.Span.To = min(truncateToWaveformInterval(search.Span.To-1)+waveformIntervalMillis, vitals.Forever)
	}
	return search, nil
}

// NewWaveformIDSearch returns a search that matches only the WaveformObservation with the given id.
func NewWaveformIDSearch(id string) (*WaveformSearch, error) {
	patientID, intervalStart, isValid := ParseObservationID(id)
	if !isValid {
		return nil, apperr.NotFound.New("observation_not_found", "there is no such Observation")
	}
	return &WaveformSearch{requiredID: id, ObservationSearch: ObservationSearch{
		Paging: Paging{PageSize: 1}, Subject: SearchSubject{PatientID: patientID}, Span: vitals.Span{From: intervalStart, To: intervalStart + waveformIntervalMillis},
	}}, nil
}

func (s *ObservationSearch) selectsSignal(name string) bool {
	return s.passesFilters(Observation{Category: []*codeableConcept{procedureCategory}, codedValue: codedValue{Code: newSignalCode(name)}})
}

// BuildPage returns one page of Observations from runs, which must be in order of their start, and
// the next page's cursor. Ids sort by interval, so a cursor stays valid while more samples arrive.
func (s *WaveformSearch) BuildPage(patientID string, runs iter.Seq2[waveform.Run, error]) (page []WaveformObservation, nextCursor string, err error) {
	for run, err := range runs {
		if err != nil {
			return nil, "", err
		}
		if nextCursor != "" {
			_, lastIntervalStart, _ := ParseObservationID(nextCursor)
			if run.Start.ToMillis() >= lastIntervalStart+waveformIntervalMillis {
				break
			}
		}
		if !s.selectsSignal(run.Name) {
			continue
		}
		for from := 0; from < len(run.Samples); {
			intervalEnd := truncateToWaveformInterval(run.GetSampleTime(from).ToMillis()) + waveformIntervalMillis
			to := max(from+1, run.CountSamplesBefore(waveform.FromMillis(intervalEnd)))
			o := newWaveformObservation(patientID, waveform.Run{Device: run.Device, Segment: run.Slice(from, to)})
			if key := trimPatientPrefix(o.ID); key > trimPatientPrefix(s.Cursor) && (s.requiredID == "" || key == trimPatientPrefix(s.requiredID)) {
				page = append(page, o)
			}
			from = to
		}
		slices.SortFunc(page, func(a, b WaveformObservation) int { return strings.Compare(a.ID, b.ID) })
		if count := s.computePageLength(page); count < len(page) {
			nextCursor = page[count-1].ID
			page = page[:count+1] // the extra one marks the end of the page for later runs
		}
	}
	return page[:s.computePageLength(page)], nextCursor, nil
}

// computePageLength returns how many of the first observations are within the limits of a page.
func (s *WaveformSearch) computePageLength(observations []WaveformObservation) int {
	sampleCount := 0
	for i, o := range observations {
		if i == s.PageSize || sampleCount >= maxSamplesPerPage {
			return i
		}
		sampleCount += len(o.Value.Data)
	}
	return len(observations)
}

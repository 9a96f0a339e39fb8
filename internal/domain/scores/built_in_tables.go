package scores

import (
	"math"

	"github.com/wardwire/wardwire/internal/domain/age"
)

// BuiltInTables lists the tables that apply unless a ward or a stay chooses another.
var BuiltInTables = []*Table{NEWS2, PEWS}

// NEWS2 is the National Early Warning Score 2. Where its chart says "every 4 to 6 hours", the
// interval is 4 hours, and where it calls for continuous monitoring, 1 hour.
var NEWS2 = &Table{ID: "news2", IsBuiltIn: true, Definition: Definition{
	Name:      "NEWS2",
	Source:    "National Early Warning Score 2, Royal College of Physicians, 2017",
	AgeRange:  AgeRange{FromYears: age.AdultYears},
	Pregnancy: PregnancyExcluded,
	Rows: withTriggerAtPoints(3, RiskLowMedium, []Row{
		{Parameter: ParameterRespiration, Scales: []Scale{newScale(0, 3, steps{{9, 1}, {12, 0}, {21, 2}, {25, 3}})}},
		{Parameter: ParameterSpO2, Scales: []Scale{
			newScale(0, 3, steps{{92, 2}, {94, 1}, {96, 0}}),
			newScale(0, 3, steps{{84, 2}, {86, 1}, {88, 0}}).withVariant(VariantSpO2Scale2Air),
			newScale(0, 3, steps{{84, 2}, {86, 1}, {88, 0}, {93, 1}, {95, 2}, {97, 3}}).withVariant(VariantSpO2Scale2Oxygen),
		}},
		newCategoryRow(ParameterOxygen, 0, 2, 2),
		{Parameter: ParameterSystolic, Scales: []Scale{newScale(0, 3, steps{{91, 2}, {101, 1}, {111, 0}, {220, 3}})}},
		{Parameter: ParameterPulse, Scales: []Scale{newScale(0, 3, steps{{41, 1}, {51, 0}, {91, 1}, {111, 2}, {131, 3}})}},
		newCategoryRow(ParameterConsciousness, 0, 3, 3, 3, 3),
		{Parameter: ParameterTemperature, Scales: []Scale{newScale(1, 3, steps{{35.1, 1}, {36.1, 0}, {38.1, 1}, {39.1, 2}})}},
	}),
	Levels: []Level{{RiskLow, new(0), 720}, {RiskLow, new(1), 240}, {RiskLowMedium, nil, 60}, {RiskMedium, new(5), 60}, {RiskHigh, new(7), 60}},
}}

// PEWS is NHS England's national Paediatric Early Warning System. Two entries are this project's
// own: the interval at a total of 0, and new confusion, which triggers as a response to voice does.
var PEWS = &Table{ID: "pews", IsBuiltIn: true, Definition: Definition{
	Name:     "PEWS",
	Source:   "National Paediatric Early Warning System, NHS England, the edition before November 2026",
	AgeRange: AgeRange{UnderYears: age.AdultYears},
	Rows: []Row{
		{Parameter: ParameterRespiration, Scales: []Scale{
			newScale(0, 4, steps{{10, 2}, {20, 1}, {30, 0}, {50, 1}, {60, 2}, {70, 4}}).withAges(0, 1),
			newScale(0, 4, steps{{10, 2}, {20, 0}, {40, 1}, {50, 2}, {60, 4}}).withAges(1, 5),
			newScale(0, 4, steps{{10, 2}, {15, 1}, {20, 0}, {25, 1}, {40, 2}, {50, 4}}).withAges(5, 13),
			newScale(0, 4, steps{{10, 1}, {15, 0}, {25, 1}, {30, 2}, {40, 4}}).withAges(13, 0),
		}},
		newCategoryRow(ParameterRespiratoryDistress, 0, 1, 2, 4),
		{Parameter: ParameterSpO2, Scales: []Scale{newScale(0, 4, steps{{92, 1}, {95, 0}})}},
		newCategoryRow(ParameterOxygen, 0, 1, 4).withScales(
			newScale(0, 1, steps{{30, 2}, {50, 4}}).withVariant(VariantOxygenPercent),
			newScale(2, 1, steps{{2, 2}, {6, 4}}).withVariant(VariantOxygenFlow),
		),
		{Parameter: ParameterPulse, Scales: []Scale{
			newScale(0, 4, steps{{80, 2}, {90, 1}, {110, 0}, {150, 1}, {170, 2}, {180, 4}}).withAges(0, 1),
			newScale(0, 4, steps{{60, 2}, {70, 1}, {90, 0}, {140, 1}, {150, 2}, {170, 4}}).withAges(1, 5),
			newScale(0, 4, steps{{60, 2}, {70, 1}, {80, 0}, {120, 1}, {140, 2}, {160, 4}}).withAges(5, 13),
			newScale(0, 4, steps{{50, 2}, {60, 1}, {70, 0}, {100, 1}, {120, 2}, {130, 4}}).withAges(13, 0),
		}},
		{Parameter: ParameterSystolic, Scales: []Scale{
			newScale(0, 4, steps{{50, 2}, {60, 1}, {70, 0}, {90, 1}, {100, 2}, {110, 4}}).withAges(0, 1),
			newScale(0, 4, steps{{50, 2}, {60, 1}, {80, 0}, {100, 1}, {120, 2}, {130, 4}}).withAges(1, 5),
			newScale(0, 4, steps{{70, 2}, {80, 1}, {90, 0}, {110, 1}, {120, 2}, {130, 4}}).withAges(5, 13),
			newScale(0, 4, steps{{80, 2}, {90, 1}, {100, 0}, {120, 1}, {130, 2}, {140, 4}}).withAges(13, 0),
		}},
		{Parameter: ParameterCapillaryRefill, Scales: []Scale{newScale(0, 0, steps{{3, 2}})}},
		newTriggerRow(ParameterConsciousness, "", RiskHigh, RiskHigh, RiskEmergency, RiskEmergency),
		newTriggerRow(ParameterSepsis, "", RiskMedium, RiskHigh).asOptional(),
		newTriggerRow(ParameterClinicianConcern, "", RiskLow, RiskMedium, RiskHigh, RiskEmergency).asOptional(),
		newTriggerRow(ParameterCarerConcern, "", RiskLow, RiskMedium, RiskHigh, RiskEmergency).asOptional(),
	},
	Levels: []Level{{RiskLow, new(0), 240}, {RiskLow, new(1), 60}, {RiskMedium, new(5), 30}, {RiskHigh, new(9), 30}, {RiskEmergency, new(13), 15}},
}}

// steps lists the bands of a scale other than the lowest, in ascending order.
type steps []struct {
	min    float64
	points int
}

// newScale returns a scale whose lowest band scores lowestPoints. Each band ends where the next
// begins.
func newScale(decimals, lowestPoints int, higherBands steps) Scale {
	factor := math.Pow10(decimals)
	bands := []Band{{Points: lowestPoints}}
	for i, step := range higherBands {
		bands[i].Max = new(math.Round(step.min*factor-1) / factor)
		bands = append(bands, Band{Min: new(step.min), Points: step.points})
	}
	return Scale{Decimals: decimals, Bands: bands}
}

func (s Scale) withAges(fromYears, underYears int) Scale {
	s.AgeRange = AgeRange{FromYears: fromYears, UnderYears: underYears}
	return s
}

func (s Scale) withVariant(variant Variant) Scale {
	s.Variant = variant
	return s
}

// newCategoryRow returns a row with the given points for each of parameter.ListCategories.
func newCategoryRow(parameter Parameter, points ...int) Row {
	var bands []Band
	for i, category := range parameter.ListCategories() {
		bands = append(bands, Band{Category: category, Points: points[i]})
	}
	return Row{Parameter: parameter, Scales: []Scale{{Bands: bands}}}
}

// newTriggerRow returns a row with no points, and the given trigger for each of
// parameter.ListCategories.
func newTriggerRow(parameter Parameter, triggerRisks ...Risk) Row {
	row := newCategoryRow(parameter, make([]int, len(triggerRisks))...)
	for i, risk := range triggerRisks {
		row.Scales[0].Bands[i].TriggerRisk = risk
	}
	return row
}

func (r Row) withScales(scales ...Scale) Row {
	r.Scales = append(r.Scales, scales...)
	return r
}

func (r Row) asOptional() Row {
	r.IsOptional = true
	return r
}

// withTriggerAtPoints makes each band of rows that scores points a trigger of risk, and returns rows.
func withTriggerAtPoints(points int, risk Risk, rows []Row) []Row {
	for _, row := range rows {
		for _, scale := range row.Scales {
			for i, band := range scale.Bands {
				if band.Points == points {
					scale.Bands[i].TriggerRisk = risk
				}
			}
		}
	}
	return rows
}

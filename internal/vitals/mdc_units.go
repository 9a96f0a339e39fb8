package vitals

import "slices"

// An MDCUnit is a unit of ISO/IEEE 11073-10101, with its UCUM code.
type MDCUnit struct {
	Code       int
	Name, UCUM string
}

// MDCUnits lists the units that are recognized in HL7. Of several with one UCUM code, the most
// general is first.
var MDCUnits = []MDCUnit{
	{264672, "MDC_DIM_PER_MIN", "/min"},
	{264864, "MDC_DIM_BEAT_PER_MIN", "/min"},
	{264896, "MDC_DIM_PULS_PER_MIN", "/min"},
	{264928, "MDC_DIM_RESP_PER_MIN", "/min"},
	{264608, "MDC_DIM_PER_SEC", "/s"},
	{262656, "MDC_DIM_DIMLESS", DimensionlessUnit},
	{262688, "MDC_DIM_PERCENT", "%"},
	{268384, "MDC_DIM_VOL_PERCENT", "%"},
	{268192, "MDC_DIM_DEGC", "Cel"},
	{266560, "MDC_DIM_FAHR", "[degF]"},
	{266016, "MDC_DIM_MMHG", "mm[Hg]"},
	{266048, "MDC_DIM_CM_H2O", "cm[H2O]"},
	{265987, "MDC_DIM_KILO_PASCAL", "kPa"},
	{265986, "MDC_DIM_HECTO_PASCAL", "hPa"},
	{266098, "MDC_DIM_MILLI_BAR", "mbar"},
	{263875, "MDC_DIM_KILO_G", "kg"},
	{263872, "MDC_DIM_G", "g"},
	{263904, "MDC_DIM_LB", "[lb_av]"},
	{263441, "MDC_DIM_CENTI_M", "cm"},
	{263744, "MDC_DIM_L", "L"},
	{263762, "MDC_DIM_MILLI_L", "mL"},
	{265216, "MDC_DIM_L_PER_MIN", "L/min"},
	{265266, "MDC_DIM_MILLI_L_PER_HR", "mL/h"},
	{264256, "MDC_DIM_G_PER_DL", "g/dL"},
	{264274, "MDC_DIM_MILLI_G_PER_DL", "mg/dL"},
	{266866, "MDC_DIM_MILLI_MOLE_PER_L", "mmol/L"},
}

// FindMDCUnit returns the most general MDC unit whose UCUM code is ucum, or nil.
func FindMDCUnit(ucum string) *MDCUnit {
	return findMDCUnitFunc(func(u MDCUnit) bool { return u.UCUM == ucum })
}

// FindMDCUnit returns the MDC unit in which d is sent, or nil if d's unit has none.
func (d *MeasureDefinition) FindMDCUnit() *MDCUnit {
	if code := d.AcceptedUnits[0].mdcCode; code != 0 && !d.IsSiteDefined {
		return findMDCUnitFunc(func(u MDCUnit) bool { return u.Code == code })
	}
	return FindMDCUnit(d.Unit)
}

func findMDCUnitFunc(matches func(MDCUnit) bool) *MDCUnit {
	if i := slices.IndexFunc(MDCUnits, matches); i >= 0 {
		return &MDCUnits[i]
	}
	return nil
}

package vitals

import "time"

// These are the names of the built-in measures, as they appear in readings and in the API.
const (
	HeartRate          = "heart_rate"
	Pulse              = "pulse"
	RespiratoryRate    = "respiratory_rate"
	SpO2               = "spo2"
	Temperature        = "temperature"
	Systolic           = "systolic"
	Diastolic          = "diastolic"
	MeanPressure       = "mean_pressure"
	Weight             = "weight"
	Glucose            = "glucose"
	ArterialSystolic   = "arterial_systolic"
	ArterialDiastolic  = "arterial_diastolic"
	ArterialMean       = "arterial_mean"
	PulmonarySystolic  = "pulmonary_systolic"
	PulmonaryDiastolic = "pulmonary_diastolic"
	PulmonaryMean      = "pulmonary_mean"
	CVP                = "cvp"
	ICP                = "icp"
	EtCO2              = "etco2"
	FiO2               = "fio2"
	OxygenFlow         = "oxygen_flow"
	PEEP               = "peep"
	PeakPressure       = "peak_pressure"
	TidalVolume        = "tidal_volume"
	MinuteVolume       = "minute_volume"
	PerfusionIndex     = "perfusion_index"
)

// Colours lists the names of the colours that a measure can have on the dashboard.
var Colours = []string{"text", "heart", "oxygen", "respiration", "pressure", "arterial", "venous", "gas", "temperature"}

// These are the built-in pressure panels.
var (
	CuffPanel = &PressurePanel{
		Name: "blood_pressure", DisplayName: "Blood pressure", Abbreviation: "BP", Aliases: []string{"bp", "nibp", "nbp"},
		Measures: [3]string{Systolic, Diastolic, MeanPressure}, LOINCCode: "85354-9", FHIRProfile: "bp",
	}
	ArterialPanel = &PressurePanel{
		Name: "arterial_pressure", DisplayName: "Arterial pressure", Abbreviation: "Art", Aliases: []string{"abp", "art", "arterial_blood_pressure"},
		Measures: [3]string{ArterialSystolic, ArterialDiastolic, ArterialMean},
	}
	PulmonaryPanel = &PressurePanel{
		Name: "pulmonary_pressure", DisplayName: "Pulmonary artery pressure", Abbreviation: "PAP",
		Measures: [3]string{PulmonarySystolic, PulmonaryDiastolic, PulmonaryMean},
	}
)

var (
	cardiacRateUnits  = []Unit{newPerMinuteUnit(264864, "beat/min", "beats/min", "{beat}/min", "{beats}/min", "beats/minute", "beats per minute"), perSecondUnit}
	cardiacRateLimits = MeasureLimits{Thresholds{new(40.0), new(131.0)}, Thresholds{new(30.0), new(160.0)}}

	systolicLimits     = MeasureLimits{Thresholds{new(90.0), new(220.0)}, Thresholds{LowerLimit: new(70.0)}}
	meanPressureLimits = MeasureLimits{Thresholds{LowerLimit: new(59.0)}, Thresholds{LowerLimit: new(49.0)}}
)

// builtinDefinitions is the table of built-in measures. NewCatalog sets each one's Unit to the first
// of its AcceptedUnits. builtinCodes holds the codes that are accepted for them in HL7.
var builtinDefinitions = []MeasureDefinition{{
	Name: HeartRate, DisplayName: "Heart rate", Abbreviation: "HR", Colour: "heart", ChartRange: []float64{45, 125},
	Aliases:       []string{"hr", "ecg_hr", "ecg_heart_rate"},
	AcceptedUnits: cardiacRateUnits, MaxPossible: 350, DefaultReportingInterval: time.Minute,
	DefaultLimits: cardiacRateLimits, WorseningSteps: WorseningSteps{10, 20},
	LOINCCodes: []string{"8867-4"}, MDCCode: 147842, FHIRProfile: "heartrate",
}, {
	Name: Pulse, DisplayName: "Pulse", Abbreviation: "Pulse", Colour: "heart", ChartRange: []float64{45, 125},
	Aliases:       []string{"pulse_rate", "pr"},
	AcceptedUnits: cardiacRateUnits, MaxPossible: 350, DefaultReportingInterval: time.Minute,
	DefaultLimits: cardiacRateLimits, WorseningSteps: WorseningSteps{10, 20},
	LOINCCodes: []string{"8867-4"}, MDCCode: 149530, FHIRProfile: "heartrate",
}, {
	Name: RespiratoryRate, DisplayName: "Respiratory rate", ScreenName: "Respiration", Abbreviation: "Resp", Colour: "respiration", ChartRange: []float64{9, 24},
	Aliases:       []string{"rr", "resp", "resp_rate", "respiration", "respirations", "respiration_rate", "breathing_rate", "breath_rate"},
	AcceptedUnits: []Unit{breathsPerMinuteUnit, perSecondUnit}, MaxPossible: 200, DefaultReportingInterval: time.Minute,
	DefaultLimits: MeasureLimits{Thresholds{new(8.0), new(25.0)}, Thresholds{new(4.0), new(40.0)}}, WorseningSteps: WorseningSteps{5, 5},
	LOINCCodes: []string{"9279-1"}, MDCCode: 151562, FHIRProfile: "resprate",
}, {
	Name: SpO2, DisplayName: "SpO2", ScreenName: "SpO₂", Abbreviation: "SpO₂", Colour: "oxygen", ChartRange: []float64{88, 100},
	Aliases:       []string{"spo₂", "sp02", "oxygen_saturation", "o2_saturation", "o2_sat", "blood_oxygen"},
	AcceptedUnits: []Unit{percentUnit, ratioUnit}, MaxPossible: 100, IsMinExclusive: true, DefaultReportingInterval: time.Minute,
	DefaultLimits: MeasureLimits{Thresholds{LowerLimit: new(91.0)}, Thresholds{LowerLimit: new(80.0)}}, WorseningSteps: WorseningSteps{5, 5},
	LOINCCodes: []string{"2708-6", "59408-5"}, MDCCode: 150456, FHIRProfile: "oxygensat",
}, {
	Name: Temperature, DisplayName: "Temperature", Abbreviation: "Temp", Colour: "temperature", IsProbeSpecific: true, ChartRange: []float64{35.2, 39},
	Aliases:       []string{"temp", "body_temp", "body_temperature"},
	AcceptedUnits: []Unit{celsiusUnit, fahrenheitUnit, kelvinUnit}, Decimals: 1, MinPossible: 10, MaxPossible: 47,
	DefaultLimits: MeasureLimits{MediumPriority: Thresholds{new(35.0), new(39.1)}}, WorseningSteps: WorseningSteps{1, 1},
	LOINCCodes: []string{"8310-5"}, MDCCode: 150364, FHIRProfile: "bodytemp",
}, {
	Name: Systolic, DisplayName: "Systolic pressure", ScreenName: "Systolic", Abbreviation: "Sys", Colour: "pressure", ChartRange: []float64{55, 160}, Panel: CuffPanel,
	Aliases:       []string{"sys", "sbp", "bp_sys", "sys_bp", "bp_systolic", "systolic_bp", "nibp_sys", "nibp_systolic", "systolic_pressure", "systolic_blood_pressure", "blood_pressure_systolic"},
	AcceptedUnits: pressureUnits, MaxPossible: 400, DefaultReportingInterval: 15 * time.Minute,
	DefaultLimits: systolicLimits, WorseningSteps: WorseningSteps{15, 15},
	LOINCCodes: []string{"8480-6"}, MDCCode: 150021,
}, {
	Name: Diastolic, DisplayName: "Diastolic pressure", ScreenName: "Diastolic", Abbreviation: "Dia", Colour: "pressure", ChartRange: []float64{55, 160}, Panel: CuffPanel,
	Aliases:       []string{"dia", "dias", "dbp", "bp_dia", "dia_bp", "bp_diastolic", "diastolic_bp", "nibp_dia", "nibp_diastolic", "diastolic_pressure", "diastolic_blood_pressure", "blood_pressure_diastolic"},
	AcceptedUnits: pressureUnits, MaxPossible: 400, DefaultReportingInterval: 15 * time.Minute,
	WorseningSteps: WorseningSteps{10, 10},
	LOINCCodes:     []string{"8462-4"}, MDCCode: 150022,
}, {
	Name: MeanPressure, DisplayName: "Mean pressure", Abbreviation: "MAP", Colour: "pressure", ChartRange: []float64{55, 160}, Panel: CuffPanel,
	Aliases:       []string{"map", "mbp", "bp_mean", "mean_bp", "bp_map", "nibp_mean", "nibp_map", "mean_arterial_pressure", "mean_blood_pressure"},
	AcceptedUnits: pressureUnits, MaxPossible: 400, DefaultReportingInterval: 15 * time.Minute,
	DefaultLimits: meanPressureLimits, WorseningSteps: WorseningSteps{10, 10},
	LOINCCodes: []string{"8478-0"}, MDCCode: 150023,
}, {
	Name: Weight, DisplayName: "Weight", Abbreviation: "Weight", Colour: "text",
	Aliases:       []string{"wt", "body_weight", "body_mass"},
	AcceptedUnits: []Unit{kilogramUnit, gramUnit, poundUnit}, Decimals: 1, MinPossible: 0.2, MaxPossible: 650,
	WorseningSteps: WorseningSteps{2, 2},
	LOINCCodes:     []string{"29463-7"}, MDCCode: 188736, FHIRProfile: "bodyweight",
}, {
	Name: Glucose, DisplayName: "Glucose", Abbreviation: "Glucose", Colour: "text",
	Aliases:       []string{"glu", "blood_glucose", "blood_sugar"},
	AcceptedUnits: []Unit{milligramsPerDecilitre, millimolesOfGlucosePerLitre}, IsUnitRequired: true, MaxPossible: 3000, IsMinExclusive: true,
	DefaultLimits: MeasureLimits{Thresholds{new(69.0), new(400.0)}, Thresholds{LowerLimit: new(53.0)}}, WorseningSteps: WorseningSteps{15, 100},
	LOINCCodes: []string{"2339-0"}, MDCCode: 160184, IsLaboratory: true,
}, {
	Name: ArterialSystolic, DisplayName: "Arterial systolic", Abbreviation: "Art sys", Colour: "arterial", IsProbeSpecific: true, ChartRange: []float64{55, 160}, IsOptional: true, Panel: ArterialPanel, CuffMeasure: Systolic,
	Aliases:       []string{"art_sys", "abp_sys", "abp_systolic"},
	AcceptedUnits: pressureUnits, MaxPossible: 400, DefaultReportingInterval: time.Minute,
	DefaultLimits: systolicLimits, WorseningSteps: WorseningSteps{15, 15},
	LOINCCodes: []string{"76215-3"}, MDCCode: 150033,
}, {
	Name: ArterialDiastolic, DisplayName: "Arterial diastolic", Abbreviation: "Art dia", Colour: "arterial", IsProbeSpecific: true, ChartRange: []float64{55, 160}, IsOptional: true, Panel: ArterialPanel, CuffMeasure: Diastolic,
	Aliases:       []string{"art_dia", "abp_dia", "abp_diastolic"},
	AcceptedUnits: pressureUnits, MaxPossible: 400, DefaultReportingInterval: time.Minute,
	WorseningSteps: WorseningSteps{10, 10},
	LOINCCodes:     []string{"76213-8"}, MDCCode: 150034,
}, {
	Name: ArterialMean, DisplayName: "Arterial mean", Abbreviation: "Art mean", Colour: "arterial", IsProbeSpecific: true, ChartRange: []float64{55, 160}, IsOptional: true, Panel: ArterialPanel, CuffMeasure: MeanPressure,
	Aliases:       []string{"art_mean", "art_map", "abp_mean", "abp_map"},
	AcceptedUnits: pressureUnits, MaxPossible: 400, DefaultReportingInterval: time.Minute,
	DefaultLimits: meanPressureLimits, WorseningSteps: WorseningSteps{10, 10},
	LOINCCodes: []string{"76214-6"}, MDCCode: 150035,
}, {
	Name: PulmonarySystolic, DisplayName: "Pulmonary systolic", Abbreviation: "PA sys", Colour: "venous", ChartRange: []float64{5, 40}, IsOptional: true, Panel: PulmonaryPanel,
	Aliases:       []string{"pap_sys", "pa_sys"},
	AcceptedUnits: pressureUnits, MaxPossible: 300, DefaultReportingInterval: time.Minute,
	WorseningSteps: WorseningSteps{10, 10},
	LOINCCodes:     []string{"8440-0"}, MDCCode: 150045,
}, {
	Name: PulmonaryDiastolic, DisplayName: "Pulmonary diastolic", Abbreviation: "PA dia", Colour: "venous", ChartRange: []float64{5, 40}, IsOptional: true, Panel: PulmonaryPanel,
	Aliases:       []string{"pap_dia", "pa_dia"},
	AcceptedUnits: pressureUnits, MinPossible: -15, MaxPossible: 300, DefaultReportingInterval: time.Minute,
	WorseningSteps: WorseningSteps{5, 5},
	LOINCCodes:     []string{"8385-7"}, MDCCode: 150046,
}, {
	Name: PulmonaryMean, DisplayName: "Pulmonary mean", Abbreviation: "PA mean", Colour: "venous", ChartRange: []float64{5, 40}, IsOptional: true, Panel: PulmonaryPanel,
	Aliases:       []string{"pap_mean", "pa_mean"},
	AcceptedUnits: pressureUnits, MaxPossible: 300, DefaultReportingInterval: time.Minute,
	WorseningSteps: WorseningSteps{5, 5},
	LOINCCodes:     []string{"8414-5"}, MDCCode: 150047,
}, {
	Name: CVP, DisplayName: "Central venous pressure", Abbreviation: "CVP", Colour: "venous", ChartRange: []float64{0, 15}, IsOptional: true,
	Aliases:       []string{"cvp_mean", "central_venous_pressure"},
	AcceptedUnits: lowPressureUnits, MinPossible: -40, MaxPossible: 100, DefaultReportingInterval: time.Minute,
	WorseningSteps: WorseningSteps{5, 5},
	LOINCCodes:     []string{"60985-9"}, MDCCode: 150087,
}, {
	Name: ICP, DisplayName: "Intracranial pressure", Abbreviation: "ICP", Colour: "text", ChartRange: []float64{0, 25}, IsOptional: true,
	Aliases:       []string{"icp_mean", "intracranial_pressure"},
	AcceptedUnits: lowPressureUnits, MinPossible: -40, MaxPossible: 300, DefaultReportingInterval: time.Minute,
	WorseningSteps: WorseningSteps{5, 5},
	LOINCCodes:     []string{"60956-0"}, MDCCode: 153611,
}, {
	Name: EtCO2, DisplayName: "End-tidal CO2", ScreenName: "End-tidal CO₂", Abbreviation: "EtCO₂", Colour: "gas", ChartRange: []float64{25, 50}, IsOptional: true,
	Aliases:       []string{"etco₂", "end_tidal_co2", "co2_et"},
	AcceptedUnits: partialPressureUnits, MaxPossible: 200, DefaultReportingInterval: time.Minute,
	DefaultLimits: MeasureLimits{Thresholds{new(24.0), new(55.0)}, Thresholds{new(14.0), new(70.0)}}, WorseningSteps: WorseningSteps{5, 10},
	LOINCCodes: []string{"19891-1"}, MDCCode: 151708,
}, {
	Name: FiO2, DisplayName: "Inspired oxygen", Abbreviation: "FiO₂", Colour: "oxygen", ChartRange: []float64{21, 60}, IsOptional: true,
	Aliases:       []string{"fio₂"},
	AcceptedUnits: []Unit{volumePercentUnit, ratioUnit}, IsRatioImplied: true, MinPossible: 5, MaxPossible: 100, DefaultReportingInterval: time.Minute,
	WorseningSteps: WorseningSteps{5, 10},
	LOINCCodes:     []string{"3150-0"}, MDCCode: 152196,
}, {
	Name: OxygenFlow, DisplayName: "Oxygen flow", Abbreviation: "O₂ flow", Colour: "oxygen", IsOptional: true,
	Aliases:       []string{"o2_flow", "oxygen_flow_rate"},
	AcceptedUnits: flowUnits, Decimals: 1, MaxPossible: 100,
	WorseningSteps: WorseningSteps{2, 2},
	LOINCCodes:     []string{"3151-8"},
}, {
	Name: PEEP, DisplayName: "PEEP", Abbreviation: "PEEP", Colour: "respiration", IsOptional: true,
	AcceptedUnits: airwayPressureUnits, MaxPossible: 60, DefaultReportingInterval: time.Minute,
	WorseningSteps: WorseningSteps{3, 3},
	LOINCCodes:     []string{"76248-4"}, MDCCode: 151804,
}, {
	Name: PeakPressure, DisplayName: "Peak airway pressure", Abbreviation: "Ppeak", Colour: "respiration", IsOptional: true,
	Aliases:       []string{"ppeak", "peak_inspiratory_pressure"},
	AcceptedUnits: airwayPressureUnits, MaxPossible: 150, DefaultReportingInterval: time.Minute,
	WorseningSteps: WorseningSteps{5, 5},
	LOINCCodes:     []string{"60951-1"}, MDCCode: 151817,
}, {
	Name: TidalVolume, DisplayName: "Tidal volume", Abbreviation: "VT", Colour: "respiration", IsOptional: true,
	Aliases:       []string{"vte"},
	AcceptedUnits: volumeUnits, MaxPossible: 5000, DefaultReportingInterval: time.Minute,
	WorseningSteps: WorseningSteps{50, 100},
	LOINCCodes:     []string{"76222-9"}, MDCCode: 151868,
}, {
	Name: MinuteVolume, DisplayName: "Minute volume", Abbreviation: "MV", Colour: "respiration", IsOptional: true,
	Aliases:       []string{"minute_ventilation"},
	AcceptedUnits: flowUnits, Decimals: 1, MaxPossible: 100, DefaultReportingInterval: time.Minute,
	WorseningSteps: WorseningSteps{1, 2},
	MDCCode:        151880,
}, {
	Name: PerfusionIndex, DisplayName: "Perfusion index", Abbreviation: "PI", Colour: "oxygen", IsOptional: true,
	AcceptedUnits: []Unit{indexPercentUnit}, Decimals: 1, MaxPossible: 100, DefaultReportingInterval: time.Minute,
	WorseningSteps: WorseningSteps{0.5, 2},
	LOINCCodes:     []string{"61006-3"}, MDCCode: 150488,
}}

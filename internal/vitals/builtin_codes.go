package vitals

// builtinCodes lists the codes that monitors use for the built-in measures and pressure panels, in
// order of preference.
//
// It omits codes that resemble a vital sign but must not be checked against its limits: skin and
// limb temperatures, fetal rates, a ventilator's own rate and its settings, stated weights and
// glucose control solutions.
var builtinCodes = []struct {
	mdcCode                  int // 0 if MDC has no equivalent
	mdcName                  string
	measure                  string
	spaceSeparatedLOINCCodes string
}{
	{147842, "MDC_ECG_HEART_RATE", HeartRate, "8867-4"},
	{8410590, "MDC_ECG_HEART_RATE_INSTANT", HeartRate, "76282-3"},
	{149554, "MDC_TTHOR_HEART_RATE", HeartRate, ""},
	{0, "", HeartRate, "40443-4 68999-2 69000-8 69001-6 11328-2 8890-6 8891-4 8892-2"},

	{149530, "MDC_PULS_OXIM_PULS_RATE", Pulse, "8889-8"},
	{149522, "MDC_BLD_PULS_RATE_INV", Pulse, "60978-4"},
	{149546, "MDC_PULS_RATE_NON_INV", Pulse, "76477-9"},
	{149514, "MDC_PULS_RATE", Pulse, ""},
	{149538, "MDC_PLETH_PULS_RATE", Pulse, ""},
	{149562, "MDC_PALPATION_HEART_RATE", Pulse, "8893-0"},

	{151562, "MDC_RESP_RATE", RespiratoryRate, "9279-1"},
	{151578, "MDC_TTHOR_RESP_RATE", RespiratoryRate, "76270-8 76170-0"},
	{151594, "MDC_CO2_RESP_RATE", RespiratoryRate, "76172-6"},
	{151570, "MDC_AWAY_RESP_RATE", RespiratoryRate, "76171-8"},
	{151650, "MDC_ACOUSTIC_RESP_RATE", RespiratoryRate, ""},
	{151658, "MDC_PULS_OXIM_PLETH_RESP_RATE", RespiratoryRate, "76174-2"},
	{151602, "MDC_PRESS_RESP_RATE", RespiratoryRate, ""},
	{151554, "MDC_RESP_RATE", RespiratoryRate, "11291-2"},

	{150456, "MDC_PULS_OXIM_SAT_O2", SpO2, "59408-5 2710-2 59410-1 59417-6 89276-0 89277-8"},
	{150324, "MDC_SAT_O2_ART", SpO2, "2708-6"},

	{150364, "MDC_TEMP_BODY", Temperature, "8310-5 11289-6"},
	{150368, "MDC_TEMP_CORE", Temperature, "8329-5"},
	{188420, "MDC_TEMP_RECT", Temperature, "8332-9"},
	{150372, "MDC_TEMP_ESOPH", Temperature, "60836-4"},
	{150348, "MDC_TEMP_FOLEY", Temperature, "8334-5 76278-1"},
	{150380, "MDC_TEMP_NASOPH", Temperature, "60838-0"},
	{188424, "MDC_TEMP_ORAL", Temperature, "8331-1"},
	{150392, "MDC_TEMP_TYMP", Temperature, "8333-7"},
	{188428, "MDC_TEMP_EAR", Temperature, "76011-6"},
	{188452, "MDC_TEMP_AXILLA", Temperature, "8328-7"},
	{188496, "MDC_TEMP_AXIL", Temperature, ""},
	{150344, "MDC_TEMP", Temperature, ""},
	{188436, "MDC_TEMP_BLD", Temperature, "60834-9 8330-3"},
	{188456, "MDC_TEMP_GIT", Temperature, ""},
	{0, "", Temperature, "75539-7"},

	{150021, "MDC_PRESS_BLD_NONINV_SYS", Systolic, "76534-7 8480-6"},
	{150022, "MDC_PRESS_BLD_NONINV_DIA", Diastolic, "76535-4 8462-4"},
	{150023, "MDC_PRESS_BLD_NONINV_MEAN", MeanPressure, "76536-2 8478-0"},
	{150301, "MDC_PRESS_CUFF_SYS", Systolic, ""},
	{150302, "MDC_PRESS_CUFF_DIA", Diastolic, ""},
	{150303, "MDC_PRESS_CUFF_MEAN", MeanPressure, ""},
	{150017, "MDC_PRESS_BLD_SYS", Systolic, "8459-0 8460-8 8461-6 11378-7 89268-7"},
	{150018, "MDC_PRESS_BLD_DIA", Diastolic, "8453-3 8454-1 8455-8 11377-9 89267-9"},
	{150019, "MDC_PRESS_BLD_MEAN", MeanPressure, ""},
	{150033, "MDC_PRESS_BLD_ART_SYS", ArterialSystolic, "76215-3"},
	{150034, "MDC_PRESS_BLD_ART_DIA", ArterialDiastolic, "76213-8"},
	{150035, "MDC_PRESS_BLD_ART_MEAN", ArterialMean, "76214-6"},
	{150037, "MDC_PRESS_BLD_ART_ABP_SYS", ArterialSystolic, ""},
	{150038, "MDC_PRESS_BLD_ART_ABP_DIA", ArterialDiastolic, ""},
	{150039, "MDC_PRESS_BLD_ART_ABP_MEAN", ArterialMean, ""},
	{150020, "MDC_PRESS_BLD_NONINV", CuffPanel.Name, "85354-9 55284-4 35094-2"},
	{150300, "MDC_PRESS_CUFF", CuffPanel.Name, ""},
	{150016, "MDC_PRESS_BLD", CuffPanel.Name, ""},
	{150032, "MDC_PRESS_BLD_ART", ArterialPanel.Name, ""},
	{150036, "MDC_PRESS_BLD_ART_ABP", ArterialPanel.Name, ""},

	{188736, "MDC_MASS_BODY_ACTUAL", Weight, "29463-7 3141-9 8350-1 8351-9 8344-4 8346-9 8347-7 8349-3"},

	{160184, "MDC_CONC_GLU_CAPILLARY_WHOLEBLOOD", Glucose, "41653-7 14743-9 32016-8 51596-5"},
	{160188, "MDC_CONC_GLU_CAPILLARY_PLASMA", Glucose, ""},
	{160192, "MDC_CONC_GLU_VENOUS_WHOLEBLOOD", Glucose, "41652-9 39480-9"},
	{160196, "MDC_CONC_GLU_VENOUS_PLASMA", Glucose, ""},
	{160200, "MDC_CONC_GLU_ARTERIAL_WHOLEBLOOD", Glucose, "41651-1 39481-7"},
	{160204, "MDC_CONC_GLU_ARTERIAL_PLASMA", Glucose, ""},
	{160364, "MDC_CONC_GLU_UNDETERMINED_WHOLEBLOOD", Glucose, "2339-0 15074-8 2340-8"},
	{160368, "MDC_CONC_GLU_UNDETERMINED_PLASMA", Glucose, "2345-7 14749-6"},
	{160020, "MDC_CONC_GLU_GEN", Glucose, "74774-1 77135-2"},
	{160212, "MDC_CONC_GLU_ISF", Glucose, "99504-3 105272-9"},

	{150045, "MDC_PRESS_BLD_ART_PULM_SYS", PulmonarySystolic, "8440-0"},
	{150046, "MDC_PRESS_BLD_ART_PULM_DIA", PulmonaryDiastolic, "8385-7"},
	{150047, "MDC_PRESS_BLD_ART_PULM_MEAN", PulmonaryMean, "8414-5"},
	{150044, "MDC_PRESS_BLD_ART_PULM", PulmonaryPanel.Name, ""},
	{150087, "MDC_PRESS_BLD_VEN_CENT_MEAN", CVP, "60985-9"},
	{150084, "MDC_PRESS_BLD_VEN_CENT", CVP, ""},
	{153611, "MDC_PRESS_INTRA_CRAN_MEAN", ICP, "60956-0"},
	{153608, "MDC_PRESS_INTRA_CRAN", ICP, ""},

	{151708, "MDC_CONC_AWAY_CO2_ET", EtCO2, "19891-1 19889-5"},
	{151728, "MDC_AWAY_CO2_ET", EtCO2, ""},
	{152196, "MDC_CONC_AWAY_O2_INSP", FiO2, "3150-0"},
	{0, "", OxygenFlow, "3151-8"},
	{151804, "MDC_PRESS_AWAY_END_EXP_POS", PEEP, "76248-4"},
	{151976, "MDC_VENT_PRESS_AWAY_END_EXP_POS", PEEP, ""},
	{151817, "MDC_PRESS_AWAY_INSP_MAX", PeakPressure, "60951-1"},
	{151957, "MDC_VENT_PRESS_MAX", PeakPressure, ""},
	{151868, "MDC_VOL_AWAY_TIDAL", TidalVolume, "76222-9"},
	{152664, "MDC_VOL_AWAY_TIDAL_EXP", TidalVolume, ""},
	{151980, "MDC_VENT_VOL_TIDAL", TidalVolume, ""},
	{151880, "MDC_VOL_MINUTE_AWAY", MinuteVolume, ""},
	{151884, "MDC_VOL_MINUTE_AWAY_EXP", MinuteVolume, ""},

	{150488, "MDC_BLD_PERF_INDEX", PerfusionIndex, "61006-3"},
	{150448, "MDC_PULS_OXIM_PERF_REL", PerfusionIndex, ""},
}

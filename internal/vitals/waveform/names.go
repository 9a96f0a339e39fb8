package waveform

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// NameSystemURI is the FHIR code system whose codes are signal names.
const NameSystemURI = "urn:wardwire:signal"

// maxLabelBytes leaves space, within a valid name, for the suffix that a NameAllocator adds.
const maxLabelBytes = 56

// mdcCodesByName lists each known signal's ISO/IEEE 11073-10101 codes, the preferred one first.
var mdcCodesByName = map[string][]string{
	"ecg_i": {"131329"}, "ecg_ii": {"131330"}, "ecg_iii": {"131389"},
	"ecg_avr": {"131390"}, "ecg_avl": {"131391"}, "ecg_avf": {"131392"}, "ecg_v": {"131395"},
	"ecg_v1": {"131331"}, "ecg_v2": {"131332"}, "ecg_v3": {"131333"}, "ecg_v4": {"131334"}, "ecg_v5": {"131335"}, "ecg_v6": {"131336"},
	"pleth": {"150452"}, "abp": {"150032", "150036"}, "cvp": {"150084"}, "resp": {"151780", "151552"}, "co2": {"151700", "151724"},
}

// FindMDCCode returns the preferred MDC code of the signal called name, or "".
func FindMDCCode(name string) string {
	if codes := mdcCodesByName[name]; len(codes) > 0 {
		return codes[0]
	}
	return ""
}

// FindNameByMDCCode returns the name of the known signal that has code, or "".
func FindNameByMDCCode(code string) string {
	for name, codes := range mdcCodesByName {
		if slices.Contains(codes, code) {
			return name
		}
	}
	return ""
}

var (
	nameByLabel = map[string]string{
		"mlii": "ecg_ii", "mliii": "ecg_iii", "mcl": "ecg_mcl", "mcl1": "ecg_mcl1", "vx": "ecg_vx", "vy": "ecg_vy", "vz": "ecg_vz",
		"ppg": "pleth", "puls_oxim_pleth": "pleth",
	}
	labelSeparatorPattern = regexp.MustCompile(`[^a-z0-9.:-]+`)
	mdcLeadPrefixPattern  = regexp.MustCompile(`^ecg_(?:elec_potl|lead)_`)
)

// ConvertLabelToName returns a valid name for another system's label of a signal: "ecg_ii" for
// "II", "MLII" or "MDC_ECG_ELEC_POTL_II", and "abdo_res" for "ABDO RES".
func ConvertLabelToName(label string) string {
	name := strings.Trim(labelSeparatorPattern.ReplaceAllString(strings.ToLower(label), "_"), "_.:-")
	name = mdcLeadPrefixPattern.ReplaceAllString(strings.TrimPrefix(name, "mdc_"), "ecg_")
	if slices.Contains(KnownSignalNames, "ecg_"+name) {
		return "ecg_" + name
	}
	return cmp.Or(nameByLabel[name], name[:min(len(name), maxLabelBytes)], "signal")
}

// A NameAllocator keeps apart the signals of one device that would have the same name, such as two
// arterial lines. The zero value is ready to use.
type NameAllocator struct {
	nameBySource     map[[2]string]string
	isAllocated      map[string]bool
	lastSuffixByName map[string]int
}

// AllocateName returns name for the first sourceID that requests it, and name_2, name_3 and so on
// for the others. The same arguments always give the same result.
func (a *NameAllocator) AllocateName(name, sourceID string) string {
	if a.nameBySource == nil {
		*a = NameAllocator{map[[2]string]string{}, map[string]bool{}, map[string]int{}}
	}
	source := [2]string{name, sourceID}
	if allocated, exists := a.nameBySource[source]; exists {
		return allocated
	}
	allocated := name
	for a.isAllocated[allocated] {
		a.lastSuffixByName[name] = max(2, a.lastSuffixByName[name]+1)
		allocated = name[:min(len(name), maxLabelBytes)] + "_" + strconv.Itoa(a.lastSuffixByName[name])
	}
	a.isAllocated[allocated] = true
	a.nameBySource[source] = allocated
	return allocated
}

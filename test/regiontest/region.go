// Package regiontest generates a region's synthetic wards, patients and links, and loads them into
// a store, for benchmarks.
package regiontest

import (
	"encoding/base32"
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/vitals"
)

// These constants give the number of beds, devices and patients in each generated ward. A full
// region has 200 wards.
const (
	BedsPerWard     = 100 // all beds are occupied
	DevicesPerWard  = 500
	PatientsPerWard = 5000 // current and discharged patients
)

// CommonFamilyNames and CommonGivenNames list the most frequent generated names, and nameSyllables
// is used to build the rarer ones. The frequencies are as skewed as real ones: about one patient in
// 70 is a Smith, and one in 25 a John.
var (
	CommonFamilyNames = strings.Fields("Smith Jones Wang Patel Müller García Nguyễn Williams O'Brien Li Taylor Kowalski Brown Khan")
	CommonGivenNames  = strings.Fields("John Mary James Maria Wei Mohammed Anne David José Sarah Michael Priya Joan Robert")
	nameSyllables     = strings.Fields("an ber cor da el fen gar ho is jo ka li mar no ol per ri sm son ta ur vi wil yo zel ith ton ley ma sa")
)

func generateRandomPersonName(r *rand.Rand, commonNames []string, distinctCount, distributionFlatness float64) string {
	rank := int(distributionFlatness*math.Pow(distinctCount/distributionFlatness+1, r.Float64()) - distributionFlatness)
	if rank < len(commonNames) {
		return commonNames[rank]
	}
	var name []byte
	for n := rank * 37; n > 0; n /= len(nameSyllables) {
		name = append(name, nameSyllables[n%len(nameSyllables)]...)
	}
	return strings.ToUpper(string(name[:1])) + string(name[1:])
}

// FormatWardID returns the id of the generated ward at wardIndex, such as "w0".
func FormatWardID(wardIndex int) string { return fmt.Sprint("w", wardIndex) }

// FormatDeviceID returns the id of the generated device at deviceIndex. The index of the device's
// ward is deviceIndex/DevicesPerWard.
func FormatDeviceID(deviceIndex int) string { return fmt.Sprintf("MON-%06d", deviceIndex) }

func generateWard(wardIndex int) ward.Ward {
	w := ward.Ward{ID: FormatWardID(wardIndex), Name: fmt.Sprint("Unit ", wardIndex)}
	for bed := range BedsPerWard {
		w.BedLabels = append(w.BedLabels, fmt.Sprint(bed+1))
	}
	return w
}

// GeneratePatient deterministically generates the patient at patientIndex, in the ward at index
// patientIndex/PatientsPerWard. Every 50th patient, starting with the first, is currently admitted.
func GeneratePatient(patientIndex int) ward.Patient {
	r := rand.New(rand.NewPCG(1, uint64(patientIndex)))
	id := binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, r.Uint64()), r.Uint64())
	p := ward.Patient{ID: strings.ToLower(base32.StdEncoding.EncodeToString(id)[:20]), Demographics: ward.Demographics{
		MRN:        fmt.Sprintf("%08d", (int64(patientIndex)*7_919_009+10_000_019)%100_000_000),
		FamilyName: generateRandomPersonName(r, CommonFamilyNames, 100_000, 7), GivenName: generateRandomPersonName(r, CommonGivenNames, 5000, 3),
		BirthDate: time.Date(1930, 1, 1+r.IntN(95*365), 0, 0, 0, 0, time.UTC).Format(time.DateOnly),
	}}
	if patientIndex%40 == 1 {
		han := func(distinctCount int) string { return string(rune(0x738B + r.IntN(1+r.IntN(distinctCount)))) }
		p.FamilyName = han(100)
		p.GivenName = han(1000) + han(1000)
	}
	// The stays of patients who share a device must not overlap, so each higher patientIndex is
	// admitted one stay interval earlier.
	const patientsPerBed, stayIntervalMillis = PatientsPerWard / BedsPerWard, 15_000_000_000
	at := vitals.Time(1_750_000_000_000 - int64(patientIndex%patientsPerDevice)*stayIntervalMillis - r.Int64N(stayIntervalMillis/2))
	stay := ward.Stay{ID: p.ID, Moves: []ward.Move{{Location: ward.Location{WardID: FormatWardID(patientIndex / PatientsPerWard), Bed: fmt.Sprint(1 + patientIndex%PatientsPerWard/patientsPerBed)}, ArrivedAt: at}}}
	if patientIndex%patientsPerBed != 0 {
		stay.DischargedAt = at.Add(72 * time.Hour)
	}
	p.Stays = []ward.Stay{stay}
	return p
}

const patientsPerDevice = PatientsPerWard / DevicesPerWard

// generateDeviceLink returns the link between p, the patient at patientIndex, and a device, for the
// patient's whole stay.
func generateDeviceLink(p ward.Patient, patientIndex int) ward.Link {
	stay := p.Stays[0]
	return ward.Link{ID: p.ID, PatientID: p.ID, DeviceID: FormatDeviceID(patientIndex / patientsPerDevice), StartTime: stay.Moves[0].ArrivedAt, EndTime: stay.DischargedAt}
}

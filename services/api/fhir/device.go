package fhir

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"github.com/wardwire/wardwire/internal/domain/fleet"
)

// maxResourceIDLength is the maximum length of a FHIR resource id.
const maxResourceIDLength = 64

// A FHIR resource id cannot contain an underscore or a colon, so these replacers encode and decode
// both as escape sequences that begin with a dot.
var (
	resourceIDEscaper   = strings.NewReplacer(".", "..", "_", ".u", ":", ".c")
	resourceIDUnescaper = strings.NewReplacer("..", ".", ".u", "_", ".c", ":", ".h", "\x00", ".", "")
)

// EncodeDeviceID returns the FHIR resource id for deviceID. A deviceID with only letters, digits
// and hyphens is returned unchanged.
func EncodeDeviceID(deviceID string) string {
	if id := resourceIDEscaper.Replace(deviceID); len(id) <= maxResourceIDLength {
		return id
	}
	return fmt.Sprintf("%s.h%.7x", resourceIDEscaper.Replace(deviceID[:24]), sha256.Sum256([]byte(deviceID)))
}

// DecodeDeviceID returns the device id that resourceID encodes. If the device id was too long to
// encode in full, deviceID is a prefix, and isComplete is false.
func DecodeDeviceID(resourceID string) (deviceID string, isComplete bool) {
	deviceID, _, cut := strings.Cut(resourceIDUnescaper.Replace(resourceID), "\x00")
	return deviceID, !cut
}

// A Device is the FHIR Device resource that represents a fleet.Device.
type Device struct {
	ResourceHeader
	Identifier  []identifier `json:"identifier"`
	Status      string       `json:"status"`
	DeviceName  []deviceName `json:"deviceName,omitempty"`
	ModelNumber string       `json:"modelNumber,omitempty"`
	Patient     *reference   `json:"patient,omitempty"`
}

type deviceName struct {
	Name string `json:"name"`
	Type string `json:"type"`
}

// NewDevice returns d as a FHIR Device resource. patientID is the linked patient to reference, or
// "" for none.
func NewDevice(d fleet.Device, patientID string) Device {
	resource := Device{
		ResourceHeader: ResourceHeader{"Device", EncodeDeviceID(d.ID)}, Identifier: []identifier{{System: deviceIDSystemURI, Value: d.ID}},
		Status: "active", ModelNumber: d.ModelID,
	}
	if d.RevokedAt != 0 {
		resource.Status = "inactive"
	}
	if d.Label != "" {
		resource.DeviceName = []deviceName{{d.Label, "user-friendly-name"}}
	}
	if patientID != "" {
		resource.Patient = &reference{"Patient/" + patientID}
	}
	return resource
}

// A DeviceSearch is a parsed Device search: which devices to load, and the filters to apply to
// them.
type DeviceSearch struct {
	Paging
	Subject     SearchSubject // if set, selects the devices now linked to this patient
	ResourceIDs []string      // otherwise, if not nil, the resource ids to load

	resourceIDFilters [][]string
}

var deviceSearchParameters = append(buildSubjectParameters(func(s *DeviceSearch) *SearchSubject { return &s.Subject }, "patient"),
	searchParameter[DeviceSearch]{"_id", "token", func(s *DeviceSearch, value string) error {
		s.ResourceIDs = splitAtUnescaped(value, ',')
		s.resourceIDFilters = append(s.resourceIDFilters, s.ResourceIDs)
		return nil
	}},
	searchParameter[DeviceSearch]{"identifier", "token", func(s *DeviceSearch, value string) error {
		s.ResourceIDs = []string{}
		for _, device := range parseSearchTokens(value).listCodesInSystem(deviceIDSystemURI) {
			s.ResourceIDs = append(s.ResourceIDs, EncodeDeviceID(device))
		}
		s.resourceIDFilters = append(s.resourceIDFilters, s.ResourceIDs)
		return nil
	}},
)

// ParseDeviceSearch parses the URL query of a Device search.
func ParseDeviceSearch(rawQuery string) (s DeviceSearch, err error) {
	s.Paging, err = parseSearchQuery(rawQuery, deviceSearchParameters, &s)
	if err == nil && s.Subject.PatientID != "" && s.Subject.MRNToken != "" {
		err = errOnePatientRequired
	}
	return s, err
}

// Matches reports whether d satisfies the search's _id and identifier parameters. It does not check
// the patient parameter.
func (s DeviceSearch) Matches(d fleet.Device) bool {
	return !slices.ContainsFunc(s.resourceIDFilters, func(ids []string) bool { return !slices.Contains(ids, EncodeDeviceID(d.ID)) })
}

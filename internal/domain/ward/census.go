package ward

import (
	"strings"
	"time"

	"github.com/wardwire/wardwire/internal/platform/cache"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
)

// EndedLinkRetention is how long a Census keeps a link after the link has ended.
const EndedLinkRetention = 48 * time.Hour

// A Census is an in-memory cache of the wards, the admitted patients and their device links.
type Census struct {
	Wards            *cache.Table[Ward]
	AdmittedPatients *cache.Table[Patient]
	RecentLinks      *cache.Table[Link] // open or recently ended links

	OrphanedDevices *cache.Table[OrphanedDevice]
}

// NewCensus returns a Census whose tables are registered with the cache c.
func NewCensus(c *cache.Cache) *Census {
	return &Census{
		Wards: cache.NewTable(c, wardCollection, cache.TableOptions[Ward]{
			GetGroupNames: func(w Ward) (devices []string) {
				for _, fixture := range w.FixedDevices {
					devices = append(devices, fixture.DeviceID)
				}
				return devices
			},
		}),
		AdmittedPatients: cache.NewTable(c, patientCollection, cache.TableOptions[Patient]{
			GetKeyRange:   func() store.IndexRange { return store.NewKeyRange("place") },
			GetGroupNames: func(p Patient) []string { return []string{p.CurrentLocation().WardID, formatMRNKey(p.MRN)} },
		}),
		RecentLinks: cache.NewTable(c, linkCollection, cache.TableOptions[Link]{
			GetKeyRange:   func() store.IndexRange { return buildEndTimeIndexRange(vitals.Now().Add(-EndedLinkRetention), "end") },
			GetGroupNames: func(l Link) []string { return []string{formatDeviceKey(l.DeviceID), "patient/" + l.PatientID} },
		}),
		OrphanedDevices: cache.NewTable(c, orphanedDeviceCollection, cache.TableOptions[OrphanedDevice]{}),
	}
}

// ListPatientsOnWard returns the patients admitted to wardID, in no particular order.
func (c *Census) ListPatientsOnWard(wardID string) []Patient {
	return c.AdmittedPatients.ListGroup(wardID)
}

// FindPatientsByMRN returns the admitted patients whose current record number, not an alias, is
// mrn.
func (c *Census) FindPatientsByMRN(mrn string) []Patient {
	return c.AdmittedPatients.ListGroup(formatMRNKey(mrn))
}

// FindWardIDs returns id if a ward has exactly that id. Otherwise it returns the ids of all wards
// that match id or name, ignoring case.
func (c *Census) FindWardIDs(id, name string) (ids []string) {
	if _, ok := c.Wards.Get(id); ok {
		return []string{id}
	}
	for _, w := range c.Wards.All() {
		if strings.EqualFold(w.ID, id) || strings.EqualFold(w.Name, name) {
			ids = append(ids, w.ID)
		}
	}
	return ids
}

// LocateDevice returns the likely location of deviceID, which has no link. In order of preference,
// the result is the bed that the device is fixed to, registeredWardID, the site's only ward, or the
// zero Location.
func (c *Census) LocateDevice(deviceID, registeredWardID string) Location {
	for _, w := range c.Wards.ListGroup(deviceID) {
		for _, fixture := range w.FixedDevices {
			if fixture.DeviceID == deviceID {
				return Location{WardID: w.ID, Bed: fixture.BedLabel}
			}
		}
	}
	if _, exists := c.Wards.Get(registeredWardID); exists {
		return Location{WardID: registeredWardID}
	}
	if c.Wards.Len() == 1 {
		if all := c.Wards.All(); len(all) == 1 {
			return Location{WardID: all[0].ID}
		}
	}
	return Location{}
}

// ListDeviceLinks returns the open and recently ended links of deviceID.
func (c *Census) ListDeviceLinks(deviceID string) []Link {
	return c.RecentLinks.ListGroup(formatDeviceKey(deviceID))
}

// ListPatientLinks returns the open and recently ended links of patientID.
func (c *Census) ListPatientLinks(patientID string) []Link {
	return c.RecentLinks.ListGroup("patient/" + patientID)
}

// buildEndTimeIndexRange returns the index range of the keys that consist of keyPrefix and an end
// time later than cutoff.
func buildEndTimeIndexRange(cutoff vitals.Time, keyPrefix ...string) store.IndexRange {
	return store.NewTimeKeyRange(vitals.Span{From: cutoff + 1, To: vitals.Forever + 1}, keyPrefix...)
}

// NewWardTable registers a table of wards with the cache c, so that a search can recognize ward
// names.
func NewWardTable(c *cache.Cache) *cache.Table[Ward] {
	return cache.NewTable(c, wardCollection, cache.TableOptions[Ward]{})
}

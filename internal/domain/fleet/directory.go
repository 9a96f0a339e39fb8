package fleet

import (
	"cmp"
	"encoding/json"
	"iter"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/tidwall/btree"

	"github.com/wardwire/wardwire/certs"
	"github.com/wardwire/wardwire/internal/domain/profile"
	"github.com/wardwire/wardwire/internal/platform/cache"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
)

// CertExpiryWarningPeriod is how close to its expiry a certificate is counted as expiring.
const CertExpiryWarningPeriod = 30 * 24 * time.Hour

// Directory is an in-memory cache of the devices, certificates, models and fleet settings, so
// lookups work while the store is down. It is safe for concurrent use. The values that it returns
// are shared, and must not be modified.
type Directory struct {
	catalog               atomic.Pointer[vitals.Catalog]
	cache                 *cache.Cache
	devices               *cache.Table[Device]
	certificates          *cache.Table[Certificate]
	models                *cache.Table[Model]
	settings              *cache.Table[Settings]
	deviceChangeCallbacks []func(device string)

	trustedCAs         atomic.Pointer[certs.TrustList]
	modelsWithTopics   atomic.Pointer[[]Model] // models whose payload profile defines MQTT topics
	pendingRevocations atomic.Pointer[[]*Revocation]
	wardIndex          *btree.BTreeG[wardIndexEntry]
}

// wardIndexEntry is an entry in the index of devices ordered by ward and id. Each device is indexed
// twice: under the ward "", and under its HomeWardID.
type wardIndexEntry struct {
	ward, id string
	device   *Device
}

func (a wardIndexEntry) less(b wardIndexEntry) bool {
	return a.ward < b.ward || a.ward == b.ward && a.id < b.id
}

// NewDirectory returns a Directory whose tables are registered with the cache c, which must not be
// running yet.
func NewDirectory(c *cache.Cache, reg prometheus.Registerer) *Directory {
	d := &Directory{
		cache:   c,
		devices: cache.NewTable(c, deviceRecords, cache.TableOptions[Device]{GetGroupNames: listGatewayGroupNames}),
		certificates: cache.NewTable(c, certificateRecords, cache.TableOptions[Certificate]{
			GetKeyRange: func() store.IndexRange { return store.NewTimeKeyRange(getRetainedCertExpirySpan(), "expires") },
		}),
		models:    cache.NewTable(c, modelRecords, cache.TableOptions[Model]{}),
		settings:  cache.NewTable(c, settingsRecords, cache.TableOptions[Settings]{}),
		wardIndex: btree.NewBTreeG(wardIndexEntry.less),
	}
	d.trustedCAs.Store(&certs.TrustList{})
	d.modelsWithTopics.Store(&[]Model{})
	d.pendingRevocations.Store(&[]*Revocation{})

	d.catalog.Store(vitals.BuiltinCatalog)
	WatchCatalog(c, d.catalog.Store)
	certs.WatchTrustList(c, func(t certs.TrustList) {
		d.trustedCAs.Store(&t)
		d.notifyObservers("")
	})
	d.devices.AddObserver(d.updateWardIndex)
	observeTableChanges(d.devices, func(versions ...Device) {
		var touched []string
		for _, v := range versions {
			for _, id := range []string{v.ID, v.GatewayID} {
				if id != "" && !slices.Contains(touched, id) {
					touched = append(touched, id)
					d.notifyObservers(id)
				}
			}
		}
	})
	observeTableChanges(d.certificates, func(versions ...Certificate) { d.notifyObservers(versions[0].DeviceID) })
	observeTableChanges(d.settings, func(...Settings) { d.notifyObservers("") })
	observeTableChanges(d.models, func(...Model) {
		routed := slices.DeleteFunc(d.models.All(), func(m Model) bool { return m.PayloadProfile == nil || len(m.PayloadProfile.TopicRoutes) == 0 })
		d.modelsWithTopics.Store(&routed)
		d.notifyObservers("")
	})

	promauto.With(reg).NewGaugeFunc(prometheus.GaugeOpts{
		Name: "wardwire_certificates_expiring", Help: "Devices whose last certificate expires within 30 days, or has expired.",
	}, d.countDevicesWithExpiringCerts)
	return d
}

// observeTableChanges calls onChange with the old and new versions of each changed item of t, or
// with one version if the item was added or deleted. It skips an item that was rewritten unchanged
// only to make concurrent transactions conflict.
func observeTableChanges[T any](t *cache.Table[T], onChange func(versions ...T)) {
	t.AddObserver(func(before, after *T) {
		switch {
		case before == nil:
			onChange(*after)
		case after == nil:
			onChange(*before)
		case !reflect.DeepEqual(before, after):
			onChange(*before, *after)
		}
	})
}

// OnDeviceChanged registers callback to be called with the id of each device whose data may have
// changed, or with "" if any device may have changed. A device's old and new gateways are also
// reported. callback must not block. Call OnDeviceChanged before the cache runs.
func (d *Directory) OnDeviceChanged(callback func(device string)) {
	d.deviceChangeCallbacks = append(d.deviceChangeCallbacks, callback)
}

func (d *Directory) notifyObservers(device string) {
	for _, f := range d.deviceChangeCallbacks {
		f(device)
	}
}

func (d *Directory) countDevicesWithExpiringCerts() (n float64) {
	soon := vitals.Now().Add(CertExpiryWarningPeriod)
	for device := range d.ListDevices("", "") {
		if device.CertExpiresBefore(soon) {
			n++
		}
	}
	return n
}

func (d *Directory) updateWardIndex(before, after *Device) {
	if after != nil {
		d.wardIndex.Set(wardIndexEntry{"", after.ID, after})
		d.wardIndex.Set(wardIndexEntry{after.HomeWardID, after.ID, after})
	} else {
		d.wardIndex.Delete(wardIndexEntry{id: before.ID})
	}
	if before != nil && before.HomeWardID != "" && (after == nil || after.HomeWardID != before.HomeWardID) {
		d.wardIndex.Delete(wardIndexEntry{ward: before.HomeWardID, id: before.ID})
	}
}

// ListDevices yields, in id order, the devices of wardID whose ids are greater than afterID. An
// empty wardID selects all devices. It iterates over a snapshot, so a slow caller blocks no update.
func (d *Directory) ListDevices(wardID, afterID string) iter.Seq[Device] {
	return func(yield func(Device) bool) {
		d.wardIndex.Copy().Ascend(wardIndexEntry{ward: wardID, id: afterID + "\x00"}, func(l wardIndexEntry) bool {
			return l.ward == wardID && yield(*l.device)
		})
	}
}

// CanPublishFor reports whether sender may publish device's readings: sender is the device itself
// or its gateway, and neither is revoked. A gateway's own gateway is not authorized.
func (d *Directory) CanPublishFor(sender, device string) bool {
	subject, ok := d.getDeviceWithPendingRevocation(device, Certificate{})
	if !ok || subject.RevokedAt != 0 {
		return false
	}
	return sender == device || sender == subject.GatewayID && d.CanPublishFor(sender, sender)
}

// IsGateway reports whether any device has deviceID as its gateway.
func (d *Directory) IsGateway(deviceID string) bool { return len(d.devices.ListGroup(deviceID)) > 0 }

func listGatewayGroupNames(device Device) []string {
	if device.GatewayID == "" {
		return nil
	}
	return []string{device.GatewayID}
}

// ResolveDeviceFromTopic returns the id of the device that the MQTT topic names, if sender may
// publish for that device, and otherwise sender. A payload profile's topics match only devices of
// that profile's model.
func (d *Directory) ResolveDeviceFromTopic(sender, topic string) (device string) {
	return d.resolveTopicDeviceWithFilter(sender, topic, d.CanPublishFor)
}

// FindRevokedDeviceForTopic returns the id of the device that the MQTT topic names, if that device
// is revoked and sender is its gateway. Otherwise it returns "".
func (d *Directory) FindRevokedDeviceForTopic(sender, topic string) string {
	device := d.resolveTopicDeviceWithFilter(sender, topic, func(gateway, id string) bool {
		subject, _ := d.getDeviceWithPendingRevocation(id, Certificate{})
		return subject.RevokedAt != 0 && subject.GatewayID == gateway
	})
	if device == sender {
		return ""
	}
	return device
}

// resolveTopicDeviceWithFilter returns the id of the device that the MQTT topic names and that
// isAllowed accepts. It returns sender if there is no such device, or if the topics of several
// models match.
func (d *Directory) resolveTopicDeviceWithFilter(sender, topic string, isAllowed func(sender, device string) bool) (device string) {
	if rest, ok := strings.CutPrefix(topic, "devices/"); ok {
		if id, leaf, _ := strings.Cut(rest, "/"); (leaf == "readings" || leaf == "waveforms") && (id == sender || isAllowed(sender, id)) {
			return id
		}
	}
	for _, m := range *d.modelsWithTopics.Load() {
		id, _ := m.PayloadProfile.ExtractDeviceID(topic)
		if named, ok := d.devices.Get(id); !ok || named.ModelID != m.ID || !isAllowed(sender, id) {
			continue
		}
		if device != "" {
			return sender // two models match different devices, and a guess could be the wrong patient
		}
		device = id
	}
	return cmp.Or(device, sender)
}

// GetPayloadProfile returns the profile that maps the topics and payloads of a device's model to
// readings, or nil if there is none.
func (d *Directory) GetPayloadProfile(device string) *profile.Profile {
	subject, _ := d.devices.Get(device)
	model, _ := d.models.Get(subject.ModelID)
	return model.PayloadProfile
}

// GetCatalog returns the site's measure catalog.
func (d *Directory) GetCatalog() *vitals.Catalog { return d.catalog.Load() }

// GetHomeWard returns the ward that a device is registered to, or else its gateway's, or else "".
// isRegistered is false for an unknown device.
func (d *Directory) GetHomeWard(device string) (wardID string, isRegistered bool) {
	subject, isRegistered := d.devices.Get(device)
	if subject.HomeWardID != "" || subject.GatewayID == "" {
		return subject.HomeWardID, isRegistered
	}
	gateway, _ := d.devices.Get(subject.GatewayID)
	return gateway.HomeWardID, isRegistered
}

// GetReportingInterval returns how often a device should report a measure, or 0 if the measure is
// taken only on demand. A channel has its measure's interval. An optional continuous measure with no
// interval of its own is expected no more often than the heart rate, so that a gateway that exports
// every few minutes needs one setting.
func (d *Directory) GetReportingInterval(device, measure string) time.Duration {
	overrides := d.getIntervalOverrides(device)
	findOverride := func(measure string) time.Duration {
		key := GetIntervalKey(measure)
		return time.Duration(cmp.Or(overrides[0][key], overrides[1][key], overrides[2][key])) * time.Second
	}
	if interval := findOverride(measure); interval != 0 {
		return interval
	}
	definition := d.GetCatalog().Find(measure)
	switch {
	case definition == nil:
		return 0
	case definition.Channel > 1:
		return d.GetReportingInterval(device, definition.Base.Name)
	case definition.IsOptional && !definition.IsSiteDefined && definition.DefaultReportingInterval != 0:
		return max(definition.DefaultReportingInterval, findOverride(vitals.HeartRate))
	default:
		return definition.DefaultReportingInterval
	}
}

// GetDeviceConfigJSON returns the payload for device's MQTT config topic. The payload holds only
// the reporting intervals that an admin has set, so the device keeps its own intervals for other
// measures.
func (d *Directory) GetDeviceConfigJSON(device string) []byte {
	merged, sets := ReportingIntervals{}, d.getIntervalOverrides(device)
	for _, set := range slices.Backward(sets[:]) {
		maps.Copy(merged, set)
	}
	config, _ := json.Marshal(map[string]ReportingIntervals{"intervals": merged}) // marshalling strings and integers cannot fail
	return config
}

// getIntervalOverrides returns the intervals set for the device, its model and the fleet, in that
// order of precedence.
func (d *Directory) getIntervalOverrides(device string) [3]ReportingIntervals {
	subject, _ := d.devices.Get(device)
	model, _ := d.models.Get(subject.ModelID)
	all, _ := d.settings.Get(settingsRecordID)
	return [3]ReportingIntervals{subject.ReportingIntervals, model.ReportingIntervals, all.ReportingIntervals}
}

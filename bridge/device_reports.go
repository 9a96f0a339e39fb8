package bridge

import (
	"math"
	"time"

	"github.com/wardwire/wardwire/bridge/payload"
	"github.com/wardwire/wardwire/internal/domain/devicealarms"
	"github.com/wardwire/wardwire/internal/pipeline/envelope"
)

// batteryRepeatInterval is how often an unchanged battery level is sent on. A device may include its
// level in every reading, which keeps it as an extra field.
const batteryRepeatInterval = time.Minute

// buildDeviceReportEntries returns the queue entries for result's alarm reports, and for its battery
// report unless this connection has recently sent the same level for that device.
func (l *connectionQueue) buildDeviceReportEntries(result payload.DecodeResult) (entries []envelope.Entry) {
	for _, r := range l.bridge.alarmRepeats.markRoutineRepeats(result.AlarmReports) {
		entries = append(entries, r.ToEntry())
	}
	r := result.BatteryReport
	if r == nil {
		return entries
	}
	if notify := l.bridge.cfg.OnBatteryLevel; notify != nil {
		notify(r.DeviceID, devicealarms.BatteryLevel{Percent: *r.BatteryPercent, ReportedAt: min(r.Time, r.ReceivedAt)})
	}
	level := devicealarms.BatteryLevel{Percent: math.Ceil(*r.BatteryPercent), ReportedAt: r.Time}
	if last, ok := l.lastBatteryByDevice[r.DeviceID]; ok && last.Percent == level.Percent && level.ReportedAt.Sub(last.ReportedAt).Abs() < batteryRepeatInterval {
		return entries
	}
	if l.lastBatteryByDevice == nil {
		l.lastBatteryByDevice = map[string]devicealarms.BatteryLevel{}
	}
	l.lastBatteryByDevice[r.DeviceID] = level
	return append(entries, r.ToEntry())
}

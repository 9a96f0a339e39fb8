// Package channels sends notifications by webhook, mail and ntfy. These leave the clinical network,
// so a message holds no patient's name or record number, and no text that a person or a device wrote.
package channels

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/domain/devicealarms"
	"github.com/wardwire/wardwire/internal/domain/notifications"
	"github.com/wardwire/wardwire/internal/platform/labels"
	"github.com/wardwire/wardwire/internal/platform/truncate"
	"github.com/wardwire/wardwire/internal/vitals"
)

// These limits keep a line under 160 bytes, with room for the bed after a long ward name.
const (
	maxWardNameBytes = 40
	maxBedBytes      = 20
	maxProblemBytes  = 60
)

// NewSender returns the sender for channel, which must be valid and must not be an HL7 channel.
func NewSender(channel notifications.Channel) notifications.Sender {
	switch channel.Type {
	case notifications.ChannelSMTP:
		return smtpSender{channel}
	case notifications.ChannelNtfy:
		return ntfySender{newHTTPEndpoint(channel)}
	default:
		return webhookSender{newHTTPEndpoint(channel)}
	}
}

// removeFreeText returns a without the names of staff, their notes, or a device's own words, any of
// which may identify a patient.
func removeFreeText(a alerts.Alert) alerts.Alert {
	a.Notes = nil
	a.AcknowledgedBy = ""
	a.AcceptedBy = ""
	a.PausedBy = ""
	if a.Condition == alerts.DeviceAlarm {
		knownCode := devicealarms.FindKnownCode(string(a.Code))
		knownText, _ := devicealarms.DescribeCode(knownCode)
		a.Description = alerts.Description{Code: alerts.MessageCode(cmp.Or(knownCode, string(a.Condition))), Message: cmp.Or(knownText, "Device alarm")}
		if vitals.BuiltinCatalog.Find(a.Measure) == nil {
			a.Measure = "" // it was derived from the device's code
		}
	}
	return a
}

// formatLine describes n in one line, as in "HIGH: ICU, bed 7: SpO2 low (82)".
func formatLine(n notifications.Notification) string {
	a := removeFreeText(n.Alert)
	location := truncate.ToBytes(cmp.Or(n.WardName, "No ward"), maxWardNameBytes)
	if a.Bed != "" {
		location += ", bed " + truncate.ToBytes(a.Bed, maxBedBytes)
	}
	problem := a.Message
	if a.Value != nil {
		problem += " (" + string(a.Comparator) + strconv.FormatFloat(*a.Value, 'g', 4, 64) + ")"
	}
	return labels.Sanitize(fmt.Sprintf("%s: %s: %s", strings.ToUpper(string(a.Priority)), location, truncate.ToBytes(problem, maxProblemBytes)))
}

// formatText returns the subject and the plain text body of m.
func formatText(m notifications.Message) (subject, body string) {
	first := m.Notifications[0]
	if m.IsTest {
		return "Wardwire test", first.Alert.Message + ".\n"
	}
	subject = formatLine(first)
	if count := len(m.Notifications); count > 1 {
		subject = fmt.Sprintf("%d alerts, most urgent first. %s", count, subject)
	}
	var lines strings.Builder
	for _, n := range m.Notifications {
		fmt.Fprintf(&lines, "%s, at %s\n", formatLine(n), n.Alert.RaisedAt.ToTime().Local().Format("15:04 MST"))
	}
	return subject, lines.String() + "\nMessage " + m.ID + "\n"
}

package inbound

import (
	"strings"
	"time"

	"github.com/wardwire/wardwire/internal/domain/hl7log"
	"github.com/wardwire/wardwire/internal/platform/apperr"
)

// Time zone offsets differ by a multiple of timeZoneOffsetGranularity, and by at most
// maxTimeZoneDifference. timeZoneOffsetTolerance allows for clock skew and transit time.
const (
	timeZoneOffsetGranularity = 30 * time.Minute
	maxTimeZoneDifference     = 26 * time.Hour
	timeZoneOffsetTolerance   = 2 * time.Minute
)

var errResultsMarkedAsTest = apperr.Invalid.New("hl7_test_results", "MSH-11 marks the message as a test; retry it if its values are a real patient's")

// checkTimeZone returns an error if no zone is configured and MSH-7 of message a suggests that the
// sender's zone differs from the host's. Such a message's timestamps would attribute hours of
// readings to the wrong patient. An old message counts as a backlog if its feed has previously
// matched the host's zone.
func (l *Listener) checkTimeZone(a *inboundMessage) error {
	text := a.parsed.Header().Field(7).String()
	sent, timed := a.newTimestampParser(l.Site).ParseTime(text)
	if l.TimeZone != time.Local || !timed || strings.ContainsAny(text, "+-Z") {
		return nil
	}
	age, host := a.ReceivedOrQueuedAt.ToTime().Sub(sent), a.ReceivedOrQueuedAt.ToTime().Local().Format("-07:00")
	feed, _ := l.feeds.Get(hl7log.Feed{Direction: hl7log.DirectionIn, Name: a.FeedName}.ID())
	switch zoneDifference := age.Round(timeZoneOffsetGranularity); {
	case zoneDifference == 0:
		a.matchedHostUTCOffset = host
		return nil
	case (age - zoneDifference).Abs() > timeZoneOffsetTolerance, zoneDifference.Abs() > maxTimeZoneDifference, zoneDifference > 0 && feed.UTCOffset == host:
		return nil
	default:
		return apperr.Invalid.New("hl7_zone_uncertain", "MSH-7 has no offset and is {hours:g} h from this host's time, so the sender may keep another zone; "+
			"set --hl7-zone, then retry", zoneDifference.Abs().Hours())
	}
}

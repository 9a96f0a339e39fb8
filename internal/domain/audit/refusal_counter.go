package audit

import (
	"sync"
	"time"
)

// ActionRepeatedRefusals is the Event.Action of an event that summarizes many refused
// unauthenticated requests from one source.
const ActionRepeatedRefusals = "repeated-refusals"

const (
	refusalSummaryInterval = time.Minute
	// maxRefusalEventsPerSource is how many refusals from one source are recorded as separate events
	// per refusalSummaryInterval.
	maxRefusalEventsPerSource = 5
	// maxRefusalSources is how many sources of refused requests are counted separately per
	// refusalSummaryInterval. Sources with a user name and sources without one each have this
	// limit.
	maxRefusalSources = 50
)

// A refusalSource is the client address of a refused request and the user name that the request
// gave. The zero value groups all sources beyond maxRefusalSources.
type refusalSource struct{ address, user string }

// A refusalCounter counts refused unauthenticated requests by source. Each source has its own
// limit, so that many refusals from one address cannot suppress the audit events for another
// address or for a named account.
type refusalCounter struct {
	mu                           sync.Mutex
	countsBySource               map[refusalSource]int
	distinctSourceCountByHasUser map[bool]int // keyed by whether the source has a user
}

// incrementAndCheckWithinLimit counts one refused request from source. It returns true if the count
// is at most maxRefusalEventsPerSource, in which case the request is recorded as a separate event.
func (t *refusalCounter) incrementAndCheckWithinLimit(source refusalSource) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.countsBySource == nil {
		t.countsBySource = map[refusalSource]int{}
		t.distinctSourceCountByHasUser = map[bool]int{}
	}
	if hasUser := source.user != ""; t.countsBySource[source] == 0 {
		t.distinctSourceCountByHasUser[hasUser]++
		if t.distinctSourceCountByHasUser[hasUser] > maxRefusalSources {
			source = refusalSource{}
		}
	}
	t.countsBySource[source]++
	return t.countsBySource[source] <= maxRefusalEventsPerSource
}

// flushSummaries returns a summary event for each source that exceeded maxRefusalEventsPerSource,
// and resets the counts.
func (t *refusalCounter) flushSummaries() (summaries []Event) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for source, n := range t.countsBySource {
		if n > maxRefusalEventsPerSource {
			summaries = append(summaries, assignIDTimeAndTruncate(Event{Action: ActionRepeatedRefusals, Outcome: OutcomeRefused, ClientAddress: source.address, TargetResource: source.user, RefusalCount: n - maxRefusalEventsPerSource}))
		}
	}
	t.countsBySource = nil
	return summaries
}

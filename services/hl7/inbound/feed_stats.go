package inbound

import (
	"cmp"
	"context"
	"strings"
	"sync"

	"github.com/wardwire/wardwire/internal/domain/hl7log"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
)

// maxFeedsPerFlush limits the distinct feeds in a feedStatsBuffer. Messages from further feeds are
// not counted until the next flush.
const maxFeedsPerFlush = 1000

// A feedStatsBuffer counts each feed's messages in memory, so that results never wait for the
// store. Counts are lost if a flush fails.
type feedStatsBuffer struct {
	mu              sync.Mutex
	statsByFeedName map[string]*feedStatsEntry
}

type feedStatsEntry struct {
	hl7log.Feed
	// latestResultMessage is the feed's newest message that is neither ADT nor parked. Earlier ones
	// are not stored, because there are too many.
	latestResultMessage hl7log.Message
}

func (t *feedStatsBuffer) countMessage(a *inboundMessage) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.statsByFeedName == nil {
		t.statsByFeedName = map[string]*feedStatsEntry{}
	}
	f := t.statsByFeedName[a.FeedName]
	if f == nil {
		if len(t.statsByFeedName) == maxFeedsPerFlush {
			return
		}
		f = &feedStatsEntry{Feed: hl7log.Feed{Name: a.FeedName, Direction: hl7log.DirectionIn}}
		t.statsByFeedName[a.FeedName] = f
	}
	f.PeerAddress, f.LastMessageAt, f.UTCOffset = a.senderPeer.ipAddress, vitals.Now(), cmp.Or(a.matchedHostUTCOffset, f.UTCOffset)
	f.MessageCount++
	if a.State != hl7log.StateParked && !strings.HasPrefix(a.MessageType, "ADT") {
		f.latestResultMessage = a.Message
		f.latestResultMessage.ID = computeMessageID(nil, []byte(f.ID()))
		f.latestResultMessage.RawBytes = nil
	}
}

func (t *feedStatsBuffer) flush(ctx context.Context, db store.RecordStore) error {
	t.mu.Lock()
	feeds := t.statsByFeedName
	t.statsByFeedName = nil
	t.mu.Unlock()

	return store.RunTransaction(ctx, db, func(tx *store.Tx) error {
		for _, f := range feeds {
			err := hl7log.SaveFeedStatus(ctx, tx, f.Feed)
			if err == nil && f.latestResultMessage.ID != "" {
				err = hl7log.SaveMessage(ctx, tx, f.latestResultMessage)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

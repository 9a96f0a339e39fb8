package outbound

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/wardwire/wardwire/internal/domain/hl7log"
	"github.com/wardwire/wardwire/internal/domain/retention"
	"github.com/wardwire/wardwire/internal/platform/retry"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
)

const retentionSweepInterval = time.Hour

// RunRetentionLoop periodically deletes expired messages, feeds and sent result records, until ctx
// ends. A site may have only a listener or only a Sender, so both run this loop.
func RunRetentionLoop(ctx context.Context, db store.RecordStore, clock *retention.Clock, log *slog.Logger) {
	for more := true; more; more = retry.Sleep(ctx, retentionSweepInterval) == nil {
		before := clock.Now().Add(-hl7log.MessageRetention)
		// Sent result records are kept for 2*MaxReportingInterval longer than messages, so that one
		// exists for every period whose results can still be revised.
		reports := store.NewTimeKeyRange(vitals.Span{To: before.Add(-2 * MaxReportingInterval)}, "time")
		messageCount, feedCount, messagesErr := hl7log.DeleteExpired(ctx, db, before)
		reportCount, reportsErr := sentResultCollection.DeleteRange(ctx, db, reports)
		if messageCount+feedCount+reportCount > 0 {
			log.Info("deleted HL7 records that are past their retention",
				"before", before, "messages", messageCount, "feeds", feedCount, "sent_results", reportCount)
		}
		if err := errors.Join(messagesErr, reportsErr); err != nil && ctx.Err() == nil {
			log.Warn("cannot delete old HL7 messages", "error", err)
		}
	}
}

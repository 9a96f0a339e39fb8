package writer

import (
	"context"
	"time"

	"github.com/wardwire/wardwire/internal/domain/alarmload"
	"github.com/wardwire/wardwire/internal/platform/retry"
)

// maxAlertBackfillDuration limits how long one maintenance round spends on alerts that are not yet
// in the reports, which delays the other tasks.
const maxAlertBackfillDuration = time.Minute

func (w *Writer) updateAlertSummaries(ctx context.Context) error {
	_, err := alarmload.UpdateSummaries(ctx, w.cfg.Store, maxAlertBackfillDuration, retry.Sleep)
	return err
}

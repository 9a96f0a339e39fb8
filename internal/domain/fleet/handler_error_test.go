package fleet

import (
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/cache"
	"github.com/wardwire/wardwire/internal/platform/queue"
	"github.com/wardwire/wardwire/internal/platform/store"
)

func TestWriteError_Returns503OnlyForTransientErrors(t *testing.T) {
	f := &Fleet{log: slog.New(slog.DiscardHandler)}
	for err, expected := range map[error]int{
		errors.New("a bug"): http.StatusInternalServerError,
		store.ErrDamaged:    http.StatusInternalServerError,
		apperr.DataCorrupt.New("test_damaged", "damaged"): http.StatusInternalServerError,
		apperr.MarkOutage(errors.New("refused")):          http.StatusServiceUnavailable,
		queue.ErrNoWorker:                                 http.StatusServiceUnavailable,
		cache.ErrLoading:                                  http.StatusServiceUnavailable,
		store.ErrConflict:                                 http.StatusServiceUnavailable,
	} {
		recorder := httptest.NewRecorder()
		f.writeError(recorder, httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/crl", nil), err)
		hasRetryAfter := recorder.Header().Get("Retry-After") != ""
		if recorder.Code != expected || hasRetryAfter != (expected == http.StatusServiceUnavailable) {
			t.Errorf("%v: got status %d with headers %v, expected %d", err, recorder.Code, recorder.Header(), expected)
		}
	}
}

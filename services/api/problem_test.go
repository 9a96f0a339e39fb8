package api

import (
	"errors"
	"testing"

	"github.com/wardwire/wardwire/internal/domain/access"
	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/rpcapi/monitorapi"
)

func TestToProblem_GivesCodeToOverloadAndServerErrors(t *testing.T) {
	cause := errors.New("private text")
	for _, c := range []struct {
		err            error
		expectedStatus int
		expectedCode   string
	}{
		{access.ErrThrottled, 429, "too_many_attempts"},
		{errTooManyReadsOrUploads, 429, "too_many_reads"},
		{cause, 500, "internal_error"},
		{store.ErrDamaged, 500, "store_damaged"},
		{monitorapi.ErrNoMonitor, 503, "monitor_unavailable"},
		{apperr.MarkOutage(cause), 503, "back_end_unavailable"},
	} {
		problem, ok := errors.AsType[*problemDocument](route{}.toProblem(c.err, func(error) {}))
		if !ok || problem.Status != c.expectedStatus || problem.Code != c.expectedCode || len(problem.Params) != 0 {
			t.Errorf("%v gave %#v, expected %d %s with no params", c.err, problem, c.expectedStatus, c.expectedCode)
		}
	}
}

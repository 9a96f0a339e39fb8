package apperr

import (
	"context"
	"errors"
)

// outageError wraps the error of a dependency that is unavailable.
type outageError struct{ error }

func (e outageError) Unwrap() error { return e.error }

// MarkOutage returns err marked as a failure of a dependency, such as the store or the queue, so
// that a retry may succeed. It returns nil if err is nil.
func MarkOutage(err error) error {
	if err == nil {
		return nil
	}
	return outageError{err}
}

// IsOutage reports whether err was marked by MarkOutage, or is a timeout.
func IsOutage(err error) bool {
	_, isMarked := errors.AsType[outageError](err)
	return isMarked || errors.Is(err, context.DeadlineExceeded)
}

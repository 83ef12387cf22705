// Package fault makes the errors that clients are shown. Any other error is
// logged and reaches the client only as an internal error.
package fault

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"

	"github.com/amberbox/amberbox/apiv1"
)

var statuses = map[string]int{
	apiv1.ErrInvalidRequest:      http.StatusBadRequest,
	apiv1.ErrUnauthorized:        http.StatusUnauthorized,
	apiv1.ErrNoCredit:            http.StatusPaymentRequired,
	apiv1.ErrForbidden:           http.StatusForbidden,
	apiv1.ErrNotFound:            http.StatusNotFound,
	apiv1.ErrInvalidState:        http.StatusConflict,
	apiv1.ErrConflict:            http.StatusConflict,
	apiv1.ErrSnapshotExpired:     http.StatusConflict,
	apiv1.ErrSnapshotFailed:      http.StatusConflict,
	apiv1.ErrIdempotencyConflict: http.StatusConflict,
	apiv1.ErrTooLarge:            http.StatusRequestEntityTooLarge,
	apiv1.ErrRateLimited:         http.StatusTooManyRequests,
	apiv1.ErrLimitExceeded:       http.StatusTooManyRequests,
	apiv1.ErrInternal:            http.StatusInternalServerError,
	apiv1.ErrRuntime:             http.StatusBadGateway,
	apiv1.ErrNoCapacity:          http.StatusServiceUnavailable,
	apiv1.ErrDiskFull:            http.StatusInsufficientStorage,
}

// New returns an error of one of the apiv1.Err types. The message should name
// the cause and the way out, and must hold no key, env value or secret.
func New(errType, format string, args ...any) error {
	return &apiv1.Error{Status: statuses[errType], Type: errType, Message: fmt.Sprintf(format, args...)}
}

// Invalid returns the error for a request that can never succeed as it is.
func Invalid(format string, args ...any) error {
	return New(apiv1.ErrInvalidRequest, format, args...)
}

// NotFound returns the error for a resource that is unknown or another account's.
func NotFound(format string, args ...any) error {
	return New(apiv1.ErrNotFound, format, args...)
}

// Public returns the part of err that a client may see, or nil.
func Public(err error) *apiv1.Error {
	public, _ := errors.AsType[*apiv1.Error](err)
	return public
}

// Report returns what a client is told of err, and logs what it is not told.
func Report(log *slog.Logger, err error) *apiv1.Error {
	if public := Public(err); public != nil {
		return public
	}
	if !errors.Is(err, context.Canceled) {
		log.Error("request failed", "error", err)
	}
	return Public(New(apiv1.ErrInternal, "the server failed; its log has the cause"))
}

// Is reports whether err is a client error of the given type.
func Is(err error, errType string) bool {
	public := Public(err)
	return public != nil && public.Type == errType
}

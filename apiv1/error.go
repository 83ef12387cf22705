package apiv1

// ErrorBody is the body of every reply with a status of 400 or more.
type ErrorBody struct {
	Error *Error `json:"error"`
}

// Error is a failed request.
type Error struct {
	// Status is the reply's HTTP status.
	Status  int    `json:"-"`
	Type    string `json:"type" doc:"A stable name for the kind of failure."`
	Message string `json:"message" doc:"The cause and the way out."`
}

func (e *Error) Error() string { return e.Message }

// The values of Error.Type, by HTTP status.
const (
	ErrInvalidRequest = "invalid_request"     // 400
	ErrUnauthorized   = "unauthorized"        // 401
	ErrNoCredit       = "insufficient_credit" // 402
	ErrForbidden      = "forbidden"           // 403
	ErrNotFound       = "not_found"           // 404

	ErrInvalidState        = "invalid_state" // 409
	ErrConflict            = "conflict"
	ErrSnapshotExpired     = "snapshot_expired"
	ErrSnapshotFailed      = "snapshot_failed"
	ErrIdempotencyConflict = "idempotency_conflict"

	ErrTooLarge      = "too_large"    // 413
	ErrRateLimited   = "rate_limited" // 429
	ErrLimitExceeded = "limit_exceeded"

	ErrInternal   = "internal_error" // 500
	ErrRuntime    = "runtime_error"  // 502
	ErrNoCapacity = "no_capacity"    // 503
	ErrDiskFull   = "disk_full"      // 507
)

package e2b

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"connectrpc.com/connect"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/agent"
	"github.com/amberbox/amberbox/internal/cluster"
	"github.com/amberbox/amberbox/internal/fault"
)

// errorReply is the body of an error, except in an RPC.
type errorReply struct {
	Code    int    `json:"code"`
	Message string `json:"message"`
}

// unreachable is the type of error for a sandbox or port that takes no requests.
const unreachable = "unreachable"

func errUnreachable(format string, args ...any) error {
	return &apiv1.Error{Status: http.StatusBadGateway, Type: unreachable, Message: fmt.Sprintf(format, args...)}
}

// errNotRunning has the words "was not found", which the SDKs look for.
func errNotRunning(id string) error {
	return errUnreachable("a running sandbox %s was not found: it has ended, or is paused and needs a connect", theirID(id))
}

func errEnded(id string) error {
	return fault.NotFound("sandbox %s has ended; create a new one", theirID(id))
}

// public is fault.Report with the errors that the SDKs expect.
func (d *door) public(err error) *apiv1.Error {
	switch {
	case agent.IsNoSuchUser(err):
		err = fault.New(apiv1.ErrUnauthorized, "%s", err)
	case errors.Is(err, agent.ErrDisconnected):
		err = errUnreachable("the sandbox was killed or reached its end of life, or was paused, during the call")
	}
	return fault.Report(d.log, err)
}

func (d *door) refuse(w http.ResponseWriter, err error) {
	if errors.Is(err, cluster.ErrRelayed) {
		return
	}
	cause := d.public(err)
	status := cause.Status
	switch cause.Type {
	case apiv1.ErrRuntime: // The SDKs take a 502 for a sandbox that is gone, or try again.
		status = http.StatusInternalServerError
	case apiv1.ErrRateLimited, apiv1.ErrNoCapacity:
		w.Header().Set("Retry-After", "1")
	}
	w.Header().Set("Cache-Control", "no-store")
	_ = answer(w, status, errorReply{status, cause.Message})
}

var rpcCodes = map[string]connect.Code{
	apiv1.ErrInvalidRequest: connect.CodeInvalidArgument,
	apiv1.ErrTooLarge:       connect.CodeInvalidArgument,
	apiv1.ErrUnauthorized:   connect.CodeUnauthenticated,
	apiv1.ErrForbidden:      connect.CodePermissionDenied,
	apiv1.ErrNotFound:       connect.CodeNotFound,
	apiv1.ErrConflict:       connect.CodeAlreadyExists,
	apiv1.ErrInvalidState:   connect.CodeFailedPrecondition,
	apiv1.ErrNoCredit:       connect.CodeFailedPrecondition,
	apiv1.ErrDiskFull:       connect.CodeFailedPrecondition, // The SDKs call an exhausted resource a rate limit.
	apiv1.ErrRateLimited:    connect.CodeResourceExhausted,
	apiv1.ErrLimitExceeded:  connect.CodeResourceExhausted,
	apiv1.ErrNoCapacity:     connect.CodeUnavailable,
	unreachable:             connect.CodeUnavailable,
}

// rpcError is public for an RPC. It passes nil on.
func (d *door) rpcError(err error) error {
	if _, ok := errors.AsType[*connect.Error](err); ok || err == nil || errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	cause := d.public(err)
	code, ok := rpcCodes[cause.Type]
	if !ok {
		code = connect.CodeInternal
	}
	return connect.NewError(code, cause)
}

const (
	noBuilds  = "Amberbox does not support E2B's template builds and tags; make a template with 'amberbox build', or name an image"
	noVolumes = "Amberbox does not support volumes; keep files in a paused sandbox or a snapshot"
	noSecrets = "Amberbox does not support E2B's secrets and workload identities; give a header's value in network.rules"
)

func (d *door) registerUnsupported() {
	for message, patterns := range map[string][]string{
		noBuilds:  {"/templates", "/templates/", "DELETE /templates/tags", "/v2/templates", "/v2/templates/", "/v3/templates"},
		noVolumes: {"/volumes", "/volumes/", "/volumecontent/"},
		noSecrets: {"/secrets", "/secrets/"},
		"Amberbox does not support this call of E2B's API": {"/sandboxes/", "/v2/sandboxes/"},
	} {
		for _, pattern := range patterns {
			d.route(pattern, func(http.ResponseWriter, *http.Request) error {
				return &apiv1.Error{Status: http.StatusNotImplemented, Message: message}
			})
		}
	}
}

package guest

import (
	"errors"
	"fmt"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/tree"
	"github.com/amberbox/amberbox/internal/wire"
)

// maxMessage bounds the message of an error, which may quote the request.
const maxMessage = 1024

// refuse returns an error of one of the apiv1.Err types. It stands in for
// package fault, which would bring net/http into the guest.
func refuse(errType, format string, args ...any) error {
	return &wire.Failure{Type: errType, Message: fmt.Sprintf(format, args...)}
}

func invalid(format string, args ...any) error {
	return refuse(apiv1.ErrInvalidRequest, format, args...)
}

// failure is how the host is told of err.
func failure(err error) *wire.Failure {
	f := wire.FailureOf(err, errors.Is(err, tree.ErrInvalid))
	f.Message = f.Message[:min(len(f.Message), maxMessage)]
	return f
}

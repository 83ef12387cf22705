package guest

import (
	"errors"
	"fmt"
	"syscall"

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
func failure(err error) wire.Failure {
	f := wire.Failure{Type: errorType(err), Message: err.Error()}
	if f.Type == apiv1.ErrDiskFull {
		f.Message = wire.DiskFull + " (" + f.Message + ")"
	}
	f.Message = f.Message[:min(len(f.Message), maxMessage)]
	return f
}

func errorType(err error) string {
	if f, ok := errors.AsType[*wire.Failure](err); ok {
		return f.Type
	}
	if errors.Is(err, tree.ErrInvalid) {
		return apiv1.ErrInvalidRequest
	}
	switch errno, _ := errors.AsType[syscall.Errno](err); errno {
	case syscall.ENOENT:
		return apiv1.ErrNotFound
	case syscall.ENOSPC, syscall.EDQUOT, syscall.EFBIG:
		return apiv1.ErrDiskFull
	case syscall.EMFILE, syscall.ENFILE:
		return apiv1.ErrLimitExceeded
	case syscall.EISDIR, syscall.ENOTDIR, syscall.EEXIST, syscall.ENOTEMPTY, syscall.ELOOP, syscall.ENAMETOOLONG,
		syscall.EINVAL, syscall.EROFS, syscall.EPERM, syscall.EACCES, syscall.EBUSY, syscall.EXDEV:
		return apiv1.ErrInvalidRequest
	}
	return apiv1.ErrRuntime
}

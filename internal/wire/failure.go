package wire

import (
	"errors"
	"syscall"

	"github.com/amberbox/amberbox/apiv1"
)

// FailureOf describes the error of work in a sandbox or on its disk. Invalid says
// that the request is to blame.
func FailureOf(err error, invalid bool) *Failure {
	f := &Failure{Type: errorType(err), Message: err.Error()}
	switch {
	case invalid:
		f.Type = apiv1.ErrInvalidRequest
	case f.Type == apiv1.ErrDiskFull:
		f.Message = DiskFull + " (" + f.Message + ")"
	}
	return f
}

func errorType(err error) string {
	if f, ok := errors.AsType[*Failure](err); ok {
		return f.Type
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

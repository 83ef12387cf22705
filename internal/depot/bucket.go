package depot

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/minio/minio-go/v7"
	"golang.org/x/sync/errgroup"
)

const (
	// parallel is how many objects one transfer has under way.
	parallel = 12
	// patience is how long a request may make no progress.
	patience = 10 * time.Second
	tries    = 3
	// maxStoredBytes leaves room for an object that does not compress.
	maxStoredBytes = objectBytes + 4<<10
)

// bucket makes the requests. Names are relative to the cluster's prefix.
type bucket struct {
	client       *minio.Core
	name, prefix string
	patience     time.Duration
	pageKeys     int
	sent         atomic.Int64
}

// object is what the store says of one without reading it.
type object struct {
	name, etag string
	size       int64
}

// call runs a request, ends it if it stops reporting progress, and classifies its error.
func (b *bucket) call(ctx context.Context, verb, name string, request func(ctx context.Context, progress func()) error) error {
	watched, stop := context.WithCancel(ctx)
	defer stop()
	timer := time.AfterFunc(b.patience, stop)
	defer timer.Stop()
	progress, began := func() { timer.Reset(b.patience) }, time.Now()
	err := request(watched, progress)
	// AWS sheds load for longer than the client's tries last. The client pauses after each.
	for throttled(err) && time.Since(began) < b.patience {
		progress()
		err = request(watched, progress)
	}
	answer, _ := errors.AsType[minio.ErrorResponse](err)
	// An answer's message may quote the request's credentials, and its code does not.
	code := fmt.Sprintf("%d %.60s", answer.StatusCode, answer.Code)
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case watched.Err() != nil:
		err = fmt.Errorf("%w: no progress in %v", ErrUnavailable, b.patience)
	case answer.StatusCode == 0:
		err = fmt.Errorf("%w: %w", ErrUnavailable, err)
	case answer.Code == minio.NoSuchKey:
		err = fmt.Errorf("%w: the object is missing", ErrCorrupt)
	case answer.Code == minio.NoSuchBucket:
		err = errors.New("the bucket does not exist; create it")
	case answer.StatusCode >= http.StatusInternalServerError, answer.StatusCode == http.StatusTooManyRequests, answer.Code == "RequestTimeout":
		err = fmt.Errorf("%w: it answers %s", ErrUnavailable, code)
	default:
		err = fmt.Errorf("the object store refuses with %s; check the credentials, their rights and the region", code)
	}
	return fmt.Errorf("%s s3://%s/%s%s: %w", verb, b.name, b.prefix, name, err)
}

func throttled(err error) bool {
	answer, _ := errors.AsType[minio.ErrorResponse](err)
	return answer.Code == "SlowDown" || answer.StatusCode == http.StatusTooManyRequests
}

// progressWriter and progressReader report each use.
type (
	progressWriter func()
	progressReader struct {
		io.ReadSeeker
		progress func()
	}
)

func (w progressWriter) Write(p []byte) (int, error) {
	w()
	return len(p), nil
}

func (r progressReader) Read(p []byte) (int, error) {
	r.progress()
	return r.ReadSeeker.Read(p)
}

func (b *bucket) put(ctx context.Context, name string, data []byte) (stored object, err error) {
	sum := sha256.Sum256(data)
	err = b.call(ctx, "write", name, func(ctx context.Context, progress func()) error {
		info, err := b.client.PutObject(ctx, b.name, b.prefix+name, progressReader{bytes.NewReader(data), progress},
			int64(len(data)), "", hex.EncodeToString(sum[:]), minio.PutObjectOptions{DisableContentSha256: true})
		stored = object{name, info.ETag, int64(len(data))}
		return err
	})
	if err == nil {
		b.sent.Add(stored.size)
	}
	return stored, err
}

// get returns an object, or the start of one that is too long to be ours.
func (b *bucket) get(ctx context.Context, name string) (data []byte, err error) {
	err = b.call(ctx, "read", name, func(ctx context.Context, progress func()) error {
		for try := 1; ; try++ { // the client repeats a request, but not one whose body breaks off
			body, info, _, err := b.client.GetObject(ctx, b.name, b.prefix+name, minio.GetObjectOptions{})
			if err != nil {
				return err
			}
			buffer := bytes.NewBuffer(make([]byte, 0, min(max(info.Size, 0), maxStoredBytes)+bytes.MinRead))
			_, err = buffer.ReadFrom(io.TeeReader(io.LimitReader(body, maxStoredBytes), progressWriter(progress)))
			_ = body.Close()
			if data = buffer.Bytes(); err == nil || try == tries {
				return err
			}
		}
	})
	return data, err
}

// list finds the names that start with prefix. Unless deep, it stops each at its next slash.
func (b *bucket) list(ctx context.Context, prefix string, deep bool, found func(object)) error {
	// Each page starts after the last one's end: with its own continuation
	// tokens, SeaweedFS 4.09 drops all but the first page.
	options := minio.ListObjectsOptions{Prefix: b.prefix + prefix, Recursive: deep, MaxKeys: b.pageKeys}
	return b.call(ctx, "list", prefix, func(ctx context.Context, progress func()) error {
		for keys := b.pageKeys; keys == b.pageKeys; {
			keys = 0
			previous := options.StartAfter
			for o := range b.client.ListObjectsIter(ctx, b.name, options) {
				if o.Err != nil {
					return o.Err
				}
				if o.Key != previous { // some stores repeat a folder
					found(object{strings.TrimPrefix(o.Key, b.prefix), strings.Trim(o.ETag, `"`), o.Size})
				}
				options.StartAfter = max(options.StartAfter, o.Key)
				if keys++; keys == b.pageKeys {
					break
				}
			}
			if keys > 1 && options.StartAfter == previous {
				return errors.New("its listing does not advance")
			}
			progress()
		}
		return ctx.Err() // which ends a listing without a word
	})
}

func (b *bucket) remove(ctx context.Context, names []string) error {
	requests, running := errgroup.WithContext(ctx)
	requests.SetLimit(parallel)
	for _, name := range names {
		if running.Err() != nil {
			break
		}
		requests.Go(func() error {
			return b.call(running, "remove", name, func(ctx context.Context, _ func()) error {
				err := b.client.RemoveObject(ctx, b.name, b.prefix+name, minio.RemoveObjectOptions{})
				if minio.ToErrorResponse(err).Code == minio.NoSuchKey {
					return nil
				}
				return err
			})
		})
	}
	return cmp.Or(requests.Wait(), context.Cause(ctx))
}

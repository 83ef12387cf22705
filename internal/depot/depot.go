// Package depot keeps parcels in an S3-compatible store. It knows streams of
// bytes, and nothing of what they mean.
//
// A parcel is one upload: a few named streams, each cut into blocks. The blocks
// that its base lacks are appended to the parcel's data log, and their hashes to
// its index log. A stream's map lists the runs of data logs that make it up. A
// long map is itself stored as a stream, so that a small change to a stream is
// a small change to its map. The head has the topmost maps, and names the
// parcels that they read.
//
// Logs are cut into objects, each compressed and then sealed to its place.
// Every try at an upload has a salt of its own, in its keys and its objects'
// names, so no object is ever written with two contents.
package depot

import (
	"context"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"regexp"
	"strings"
)

var (
	// ErrCorrupt marks an object that is damaged, swapped or missing.
	ErrCorrupt = errors.New("the object store's copy is corrupt")
	// ErrUnavailable marks a store that does not answer.
	ErrUnavailable = errors.New("the object store is unavailable")
)

// Ref names a parcel, and its Sum authenticates all of it. The zero Ref names none.
type Ref struct{ ID, Sum string }

// Receipt describes a parcel that has been uploaded.
type Receipt struct {
	Sum string
	// Needs are all the other parcels whose objects this one reads: some of its
	// base and of those that its base needs.
	Needs []string
	Bytes int64 // uploaded
}

// Store is one cluster's part of a bucket. It is safe for concurrent use.
type Store struct {
	bucket *bucket
	secret []byte
	memos  memos
}

const keyBytes = 32

// Open returns the store at s3://BUCKET[/PREFIX][?endpoint=URL&region=NAME&role=true],
// and contacts nothing. Credentials come from AWS's variables or file, or the
// role that the variables name, and with role=true from the instance's metadata
// address too. key is the cluster's secret key.
func Open(url, clusterID string, key []byte) (*Store, error) {
	if len(key) != keyBytes {
		return nil, fmt.Errorf("the cluster's key has %d bytes, not %d", len(key), keyBytes)
	}
	if err := checkID(clusterID); err != nil {
		return nil, err
	}
	b, err := openBucket(url, clusterID)
	if err != nil {
		return nil, err
	}
	secret, err := hkdf.Key(sha256.New, key, []byte(clusterID), "amberbox depot", keyBytes)
	return &Store{bucket: b, secret: secret}, err
}

var idPattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.:-]{0,127}$`)

func checkID(id string) error {
	if !idPattern.MatchString(id) {
		return fmt.Errorf("%.140q cannot name a cluster or a parcel", id)
	}
	return nil
}

// Check reports a bucket that does not exist, or cannot be written, read and cleared.
func (s *Store) Check(ctx context.Context) error {
	if err := s.bucket.list(ctx, "check-", false, func(object) {}); err != nil { // some stores make a bucket on its first write
		return err
	}
	name := "check-" + rand.Text()
	if _, err := s.bucket.put(ctx, name, []byte(name)); err != nil {
		return err
	}
	_, err := s.bucket.get(ctx, name)
	return errors.Join(err, s.bucket.remove(ctx, []string{name}))
}

// List returns the ids of the parcels that have any object.
func (s *Store) List(ctx context.Context) (ids []string, err error) {
	err = s.bucket.list(ctx, "", false, func(o object) {
		if id, ok := strings.CutSuffix(o.name, "/"); ok && checkID(id) == nil {
			ids = append(ids, id)
		}
	})
	return ids, err
}

// Remove deletes all objects of a parcel. It is safe to repeat.
func (s *Store) Remove(ctx context.Context, id string) error {
	if err := checkID(id); err != nil {
		return err
	}
	var names []string
	if err := s.bucket.list(ctx, id+"/", true, func(o object) { names = append(names, o.name) }); err != nil {
		return err
	}
	if err := s.bucket.remove(ctx, names); err != nil {
		return err
	}
	return s.bucket.remove(ctx, []string{id + "/"}) // a store that has folders goes on listing an empty one
}

// Sent returns the bytes uploaded since Open.
func (s *Store) Sent() int64 { return s.bucket.sent.Load() }

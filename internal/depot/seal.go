package depot

import (
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha256"
	"fmt"
	"sync"

	"github.com/klauspost/compress/zstd"
)

// These fail only on options that are out of range.
var (
	compressor = sync.OnceValue(func() *zstd.Encoder {
		e, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithWindowSize(objectBytes), zstd.WithEncoderCRC(false))
		return e
	})
	decompressor = sync.OnceValue(func() *zstd.Decoder {
		d, _ := zstd.NewReader(nil, zstd.WithDecoderMaxMemory(objectBytes), zstd.WithDecoderConcurrency(0))
		return d
	})
)

// cipher returns the AEAD of one object, whose name holds its parcel, its salt
// and its place in a log.
func (s *Store) cipher(name string) (cipher.AEAD, error) {
	key, err := hkdf.Expand(sha256.New, s.secret, "object "+name, keyBytes)
	if err != nil {
		return nil, err
	}
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}

// put compresses, seals and stores an object.
func (s *Store) put(ctx context.Context, name string, plain []byte) (object, error) {
	aead, err := s.cipher(name)
	if err != nil {
		return object{}, err
	}
	packed := compressor().EncodeAll(plain, make([]byte, 0, compressor().MaxEncodedSize(len(plain))+aead.Overhead()))
	return s.bucket.put(ctx, name, aead.Seal(packed[:0], nil, packed, nil)) //nolint:gosec // the AEAD draws the nonce
}

// get returns what put was given.
func (s *Store) get(ctx context.Context, name string) ([]byte, error) {
	aead, err := s.cipher(name)
	if err != nil {
		return nil, err
	}
	data, err := s.bucket.get(ctx, name)
	if err != nil {
		return nil, err
	}
	if data, err = aead.Open(data[:0], nil, data, nil); err == nil {
		data, err = decompressor().DecodeAll(data, nil)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %s is damaged, or was sealed for another place or with another key", ErrCorrupt, name)
	}
	return data, nil
}

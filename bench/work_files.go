package main

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"syscall"
)

const (
	bigFile        = "/workspace/big"
	smallFileBytes = 4 << 10
)

// noise is an endless stream that repeats one random block, so that it costs next to nothing.
type noise struct{ offset int }

var noiseBlock = must(io.ReadAll(io.LimitReader(rand.NewChaCha8([32]byte{}), mib)))

func (n *noise) Read(p []byte) (int, error) {
	copied := copy(p, noiseBlock[n.offset:])
	n.offset = (n.offset + copied) % len(noiseBlock)
	return copied, nil
}

func send(p platform, id string, size int) {
	p.upload(id, bigFile, io.LimitReader(new(noise), int64(size)), int64(size))
}

func receive(p platform, id string, size int) {
	got := p.download(id, bigFile)
	expect(got == int64(size), "downloaded %d of %d bytes", got, size)
}

func upload(r *rig, p platform) samples {
	return repeat(r.scale(3), func() float64 {
		id := p.create("")
		defer p.remove(id)
		p.settle()
		syscall.Sync()
		return timed(func() { send(p, id, r.scale(gib)) })
	})
}

func download(r *rig, p platform) samples {
	id := p.create("")
	defer p.remove(id)
	send(p, id, r.scale(gib))
	syscall.Sync()
	return repeat(r.scale(3), func() float64 { return timed(func() { receive(p, id, r.scale(gib)) }) })
}

// smallFiles returns a tar of small files, a hundred in each folder.
func smallFiles(count int) []byte {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for i := range count {
		check(w.WriteHeader(&tar.Header{Name: fmt.Sprintf("tree/%d/%d", i/100, i), Mode: 0o644, Size: smallFileBytes}))
		must(w.Write(noiseBlock[i:][:smallFileBytes]))
	}
	check(w.Close())
	return archive.Bytes()
}

func uploadTree(r *rig, p platform) samples {
	archive := smallFiles(r.scale(10_000))
	return repeat(r.scale(3), func() float64 {
		id := p.create("")
		defer p.remove(id)
		p.settle()
		syscall.Sync()
		return timed(func() { p.uploadTree(id, "/workspace", bytes.NewReader(archive)) })
	})
}

func replaceTree(r *rig, p platform) samples {
	archive, id := smallFiles(r.scale(10_000)), p.create("")
	defer p.remove(id)
	put := func() { p.uploadTree(id, "/workspace", bytes.NewReader(archive)) }
	put()
	return repeat(r.scale(3), func() float64 {
		syscall.Sync()
		return timed(put)
	})
}

func smallFile(r *rig, p platform) samples {
	id := p.create("")
	defer p.remove(id)
	p.settle()
	return repeat(r.scale(200), func() float64 {
		return timed(func() {
			send(p, id, 4<<10)
			receive(p, id, 4<<10)
		})
	})
}

func downloadTree(r *rig, p platform) samples {
	id := p.create("")
	defer p.remove(id)
	p.uploadTree(id, "/workspace", bytes.NewReader(smallFiles(r.scale(10_000))))
	syscall.Sync()
	return repeat(r.scale(3), func() float64 {
		return timed(func() {
			reply := p.downloadTree(id, "/workspace/tree")
			defer reply.Close()
			files := 0
			for archive := tar.NewReader(reply); ; {
				h, err := archive.Next()
				if errors.Is(err, io.EOF) {
					break
				}
				if check(err); h.Typeflag == tar.TypeReg {
					files++
				}
			}
			expect(files == r.scale(10_000), "downloaded %d files", files)
		})
	})
}

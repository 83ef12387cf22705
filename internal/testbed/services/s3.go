package services

import (
	"context"
	"crypto/rand"
	"errors"
	"net"
	"net/http"
	"os"
	"strings"
)

const bucket = "amberbox"

// S3 is a SeaweedFS server. Its URL names an empty bucket, and its Env has the credentials.
type S3 struct {
	*Service
	// The master outlives Stop, so that Start waits for no election.
	master *Service
}

// StartS3 starts a new object store. All but its S3 ports are on loopback.
func StartS3(o Options) (*S3, error) {
	host, port, err := o.address()
	if err != nil {
		return nil, err
	}
	ports, err := freePorts(7)
	if err != nil {
		return nil, err
	}
	master, err := newWeed("master", "-mdir=.", "-port="+ports[1], "-port.grpc="+ports[2], "-peers=none", "-telemetry=false", "-volumeSizeLimitMB=4096")
	if err != nil {
		return nil, err
	}
	master.env = []string{"WEED_MASTER_VOLUME_GROWTH_COPY_1=1"}
	master.ready = func(ctx context.Context) error {
		return request(ctx, http.DefaultTransport, http.MethodGet, "http://127.0.0.1:"+ports[1]+"/cluster/healthz", "")
	}
	s, err := newWeed("server", "-dir=.", "-master=false", "-master.telemetry=false", "-master.peers=127.0.0.1:"+ports[1]+"."+ports[2],
		"-volume.port="+ports[3], "-volume.port.grpc="+ports[4], "-volume.max=32", "-volume.minFreeSpace=0",
		"-filer", "-filer.port="+ports[0], "-filer.port.grpc="+ports[5],
		"-s3", "-s3.ip.bind="+host, "-s3.port="+port, "-s3.port.grpc="+ports[6], "-s3.port.iceberg=0")
	if err != nil {
		return nil, err
	}
	endpoint := "http://" + net.JoinHostPort(host, port)
	s.URL = "s3://" + bucket + "?endpoint=" + endpoint
	s.Env = []string{"AWS_ACCESS_KEY_ID=amberbox", "AWS_SECRET_ACCESS_KEY=" + rand.Text()}
	s.env = s.Env
	// The filer takes no credentials. A first file makes the bucket, and shows that a volume is writable.
	probe := "http://127.0.0.1:" + ports[0] + "/buckets/" + bucket + "/probe"
	s.ready = func(ctx context.Context) error {
		for _, step := range [][3]string{{http.MethodGet, endpoint + "/status"}, {http.MethodPut, probe, "probe"}, {http.MethodDelete, probe}} {
			if err := request(ctx, http.DefaultTransport, step[0], step[1], step[2]); err != nil {
				return err
			}
		}
		return nil
	}
	if err := master.Start(); err != nil {
		return nil, err
	}
	return &S3{s, master}, s.Start()
}

// Setenv gives this process the store's credentials.
func (s *S3) Setenv() (err error) {
	for _, variable := range s.Env {
		name, value, _ := strings.Cut(variable, "=")
		err = errors.Join(err, os.Setenv(name, value))
	}
	return err
}

// Close stops the store and removes its data.
func (s *S3) Close() error { return errors.Join(s.Service.Close(), s.master.Close()) }

// newWeed prepares a part of SeaweedFS with a /tmp of its own: it names sockets there by their ports,
// which other network namespaces use too.
func newWeed(part string, flags ...string) (*Service, error) {
	s, err := newService("weed")
	if err != nil {
		return nil, err
	}
	s.args = append([]string{"unshare", "--mount", "sh", "-c", `mount -t tmpfs tmpfs /tmp && exec "$@"`, "sh",
		s.args[0], "-logtostderr", part, "-ip=127.0.0.1", "-ip.bind=127.0.0.1"}, flags...)
	return s, nil
}

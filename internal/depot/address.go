package depot

import (
	"cmp"
	"errors"
	"net/url"
	"os"
	"path"
	"strings"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/minio/minio-go/v7/pkg/s3utils"
)

// openBucket reads a store's URL. No error repeats it, in case it holds a secret.
func openBucket(address, clusterID string) (*bucket, error) {
	u, err := url.Parse(address)
	switch {
	case err != nil || u.Scheme != "s3" || u.Fragment != "":
		return nil, errors.New("the object store is not a URL such as s3://bucket/prefix?region=us-east-1")
	case u.User != nil:
		return nil, errors.New("the object store's URL must hold no credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
	case s3utils.CheckValidBucketNameStrict(u.Host) != nil:
		return nil, errors.New("the object store's URL does not begin with the name of a bucket; give a host as ?endpoint=https://s3.example.com")
	}
	query, err := url.ParseQuery(u.RawQuery)
	take := func(name string) string {
		defer query.Del(name)
		return query.Get(name)
	}
	endpoint, region, role := take("endpoint"), take("region"), take("role")
	if err != nil || len(query) > 0 || role != "" && role != "true" {
		return nil, errors.New("the object store's URL takes only endpoint=URL, region=NAME and role=true")
	}
	host, err := url.Parse(cmp.Or(endpoint, "https://s3.amazonaws.com"))
	if err != nil || host.Scheme != "http" && host.Scheme != "https" || strings.TrimSuffix(endpoint, "/") != host.Scheme+"://"+host.Host && endpoint != "" {
		return nil, errors.New("the object store's endpoint is not a URL such as https://s3.example.com:8333")
	}
	region = cmp.Or(region, s3utils.GetRegionFromURL(*host), os.Getenv("AWS_REGION"), os.Getenv("AWS_DEFAULT_REGION"))
	if endpoint != "" {
		region = cmp.Or(region, "us-east-1") // AWS itself is asked
	}

	secure := host.Scheme == "https"
	transport, err := minio.DefaultTransport(secure)
	if err != nil {
		return nil, err
	}
	transport.MaxIdleConnsPerHost, transport.ResponseHeaderTimeout = 4*parallel, patience
	client, err := minio.NewCore(host.Host, &minio.Options{
		Creds: findCredentials(region, role != ""), Secure: secure, Region: region, Transport: transport, MaxRetries: tries,
	})
	if err != nil {
		return nil, errors.New("the object store's endpoint does not name a host")
	}
	return &bucket{client: client, name: u.Host, prefix: path.Join("/", u.Path, clusterID)[1:] + "/", patience: patience, pageKeys: 1000}, nil
}

// findCredentials prefers keys to a role. The role stays out of the chain, which
// would hide its failures and send requests with no signature.
func findCredentials(region string, role bool) *credentials.Credentials {
	keys := credentials.NewChainCredentials([]credentials.Provider{&credentials.EnvAWS{}, &credentials.FileAWSCredentials{}})
	for _, name := range []string{"AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI"} {
		role = role || os.Getenv(name) != ""
	}
	if found, _ := keys.GetWithContext(nil); found.AccessKeyID != "" || !role {
		return keys
	}
	return credentials.New(&credentials.IAM{Region: region})
}

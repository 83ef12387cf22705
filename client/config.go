package client

import (
	"cmp"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/amberbox/amberbox/internal/text"
)

// DefaultURL is where a server listens unless it is told otherwise.
const DefaultURL = "http://127.0.0.1:7340"

// The environment variables that take precedence over the config file.
const (
	EnvURL    = "AMBERBOX_URL"
	EnvAPIKey = "AMBERBOX_API_KEY"
)

// Config names a server and the key to use with it.
type Config struct {
	// URL is DefaultURL if empty.
	URL    string `json:"url"`
	APIKey string `json:"api_key"`
}

// ConfigPath returns the path of the user's config file.
func ConfigPath() (string, error) {
	dir, err := os.UserConfigDir()
	if err != nil {
		return "", err
	}
	return filepath.Join(dir, "amberbox", "config.json"), nil
}

// LoadConfig reads EnvURL and EnvAPIKey, and takes what they leave out from the
// config file. The file's key is used only with the file's URL. What is set
// nowhere stays empty.
func LoadConfig() (Config, error) {
	cfg := Config{URL: strings.TrimSpace(os.Getenv(EnvURL)), APIKey: strings.TrimSpace(os.Getenv(EnvAPIKey))}
	if cfg.URL != "" && cfg.APIKey != "" {
		return cfg, nil
	}
	saved, err := SavedConfig()
	if err != nil {
		return Config{}, err
	}
	cfg.URL = cmp.Or(cfg.URL, saved.URL)
	if cfg.APIKey == "" && sameURL(cfg.URL, saved.URL) {
		cfg.APIKey = saved.APIKey
	}
	return cfg, nil
}

// SavedConfig returns what the config file holds: nothing, if there is none.
func SavedConfig() (Config, error) {
	var cfg Config
	path, err := ConfigPath()
	if err != nil {
		return cfg, nil //nolint:nilerr // A user with no home has no config file.
	}
	data, err := text.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return cfg, nil
	}
	if err != nil {
		return cfg, fmt.Errorf("%s: %w", path, err)
	}
	// The decoder's error is left out because it may quote the key.
	if json.Unmarshal([]byte(data), &cfg, json.RejectUnknownMembers(true)) != nil {
		return Config{}, fmt.Errorf(`%s must be a JSON object with "url" and "api_key"; amberbox login --url URL writes it anew`, path)
	}
	return cfg, nil
}

// Save replaces the config file atomically. Only the user can read it.
func (cfg Config) Save() error {
	path, err := ConfigPath()
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	file, err := os.CreateTemp(filepath.Dir(path), ".config-*")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	if err := errors.Join(json.MarshalWrite(file, cfg), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}

// normalizeURL returns the address to which /v1 routes are appended.
func normalizeURL(raw string) (string, error) {
	u, err := url.Parse(cmp.Or(raw, DefaultURL))
	if err != nil || (u.Scheme != "http" && u.Scheme != "https") || u.Host == "" || u.User != nil || strings.ContainsAny(raw, "?#") {
		return "", errors.New("the server's URL must look like https://sandboxes.example.com or " + DefaultURL)
	}
	u.Host = strings.ToLower(u.Host)
	path := strings.TrimSuffix(strings.TrimRight(u.EscapedPath(), "/"), "/v1")
	return (&url.URL{Scheme: u.Scheme, Host: u.Host}).String() + path, nil
}

func sameURL(a, b string) bool {
	a, errA := normalizeURL(a)
	b, errB := normalizeURL(b)
	return errA == nil && errB == nil && a == b
}

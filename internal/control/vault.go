package control

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base32"
	"encoding/base64"
	"encoding/hex"
	"encoding/json/v2"
	"errors"
	"fmt"
	"strings"

	"github.com/amberbox/amberbox/internal/store"
)

// vault keeps env values and secrets out of the database's plain text.
type vault struct {
	aead           cipher.AEAD
	fingerprintKey []byte
	signingKey     []byte
}

// sealedFormat starts every sealed value: AES-256-GCM with a random nonce, in base64.
const sealedFormat = "v1:"

func newVault(secret []byte) (vault, error) {
	const keySize = 32
	if len(secret) != keySize {
		return vault{}, fmt.Errorf("the secret key has %d bytes, not %d; restore it from a backup", len(secret), keySize)
	}
	keys, err := hkdf.Key(sha256.New, secret, nil, "amberbox vault", 3*keySize)
	if err != nil {
		return vault{}, err
	}
	block, err := aes.NewCipher(keys[:keySize])
	if err != nil {
		return vault{}, err
	}
	aead, err := cipher.NewGCMWithRandomNonce(block)
	return vault{aead: aead, fingerprintKey: keys[keySize : 2*keySize], signingKey: keys[2*keySize:]}, err
}

func (v vault) seal(plain []byte) store.Sealed {
	return store.Sealed(sealedFormat + base64.StdEncoding.EncodeToString(v.aead.Seal(nil, nil, plain, nil)))
}

func (v vault) open(sealed store.Sealed) ([]byte, error) {
	data, err := base64.StdEncoding.DecodeString(strings.TrimPrefix(string(sealed), sealedFormat))
	if err == nil {
		data, err = v.aead.Open(nil, nil, data, nil)
	}
	if err != nil {
		return nil, errors.New("a stored value does not open with this server's secret key")
	}
	return data, nil
}

func (v vault) sealEnv(env map[string]string) (store.Sealed, error) {
	if len(env) == 0 {
		return "", nil
	}
	plain, err := json.Marshal(env)
	return v.seal(plain), err
}

func (v vault) openEnv(sealed store.Sealed) (map[string]string, error) {
	env := map[string]string{}
	if sealed == "" {
		return env, nil
	}
	plain, err := v.open(sealed)
	if err != nil {
		return nil, err
	}
	return env, json.Unmarshal(plain, &env)
}

// signatureLength gives 160 bits.
const signatureLength = 32

// sign returns lower-case letters and digits that only this server can derive from text.
func (v vault) sign(text string) string {
	mac := hmac.New(sha256.New, v.signingKey)
	mac.Write([]byte(text))
	return strings.ToLower(base32.StdEncoding.EncodeToString(mac.Sum(nil))[:signatureLength])
}

// fingerprint identifies a request without giving away the env values in it.
func (v vault) fingerprint(request any) (string, error) {
	mac := hmac.New(sha256.New, v.fingerprintKey)
	err := json.MarshalWrite(mac, request, json.Deterministic(true))
	return hex.EncodeToString(mac.Sum(nil)), err
}

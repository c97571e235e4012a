// Package registry knows images' names, and which credentials are for which registry.
package registry

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	corev1 "k8s.io/api/core/v1"
)

// Credential is a login to the registries that its scope covers.
type Credential struct {
	// Scope is a host, in which * stands for one label, and optionally a prefix of its repositories.
	Scope string
	// Username is empty if the secret is a token.
	Username, Secret string
}

// Keyring is credentials, in the order in which to try them.
type Keyring []Credential

type entry struct {
	Auth          string `json:"auth"`
	Username      string `json:"username"`
	Password      string `json:"password"`
	IdentityToken string `json:"identitytoken"`
}

// errFormat stands in for the JSON library's errors, which quote what they cannot read.
var errFormat = errors.New("it is not in the format of Docker's config.json")

// Parse reads Docker's config.json. An empty one has no credentials.
func Parse(config []byte) (Keyring, error) {
	config, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), config)
	if err != nil || len(bytes.TrimSpace(config)) == 0 {
		return nil, err
	}
	var file struct {
		Auths map[string]entry `json:"auths"`
	}
	if json.Unmarshal(config, &file) != nil {
		return nil, errFormat
	}
	var keyring Keyring
	for _, key := range slices.Sorted(maps.Keys(file.Auths)) {
		e := file.Auths[key]
		c := Credential{scopeOf(key), e.Username, e.Password}
		if e.IdentityToken != "" {
			c.Username, c.Secret = "", e.IdentityToken
		} else if e.Auth != "" {
			login, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(e.Auth, "=\n"))
			if err != nil || !bytes.ContainsRune(login, ':') {
				return nil, fmt.Errorf("the auth for %s is not USER:PASSWORD in base64", key)
			}
			trimmed := strings.TrimRight(string(login), "\r\n") // "echo | base64" leaves a newline
			c.Username, c.Secret, _ = strings.Cut(trimmed, ":")
		}
		if c.Secret != "" { // or else a credential helper has it
			keyring = append(keyring, c)
		}
	}
	// In reverse order a longer path comes before a shorter one, and a name before a *.
	slices.SortStableFunc(keyring, func(a, b Credential) int { return cmp.Compare(b.Scope, a.Scope) })
	return keyring, nil
}

// InSecret reads one of a pod's imagePullSecrets.
func InSecret(secret *corev1.Secret) (Keyring, error) {
	if config, ok := secret.Data[corev1.DockerConfigJsonKey]; ok {
		return Parse(config)
	}
	if auths, ok := secret.Data[corev1.DockerConfigKey]; ok {
		return Parse(slices.Concat([]byte(`{"auths":`), auths, []byte("}")))
	}
	return nil, errors.New("it has no key " + corev1.DockerConfigJsonKey)
}

// scopeOf reads a key, which may be a URL with the API's version in it.
func scopeOf(key string) string {
	host, below, _ := strings.Cut(strings.TrimPrefix(strings.TrimPrefix(key, "https://"), "http://"), "/")
	if version, rest, _ := strings.Cut(below, "/"); version == "v1" || version == "v2" {
		below = rest
	}
	if below == "" {
		return canonical(host)
	}
	return canonical(host) + "/" + below
}

// canonical maps Docker Hub's three names to one.
func canonical(host string) string {
	if host == "index.docker.io" || host == "registry-1.docker.io" {
		return "docker.io"
	}
	return strings.ToLower(host)
}

// For returns the credentials that cover a repository on a host.
func (k Keyring) For(host, repository string) Keyring {
	return slices.DeleteFunc(slices.Clone(k), func(c Credential) bool {
		pattern, below, _ := strings.Cut(c.Scope, "/")
		return !coversHost(pattern, canonical(host)) || !strings.HasPrefix(repository, below)
	})
}

// coversHost matches a host label by label. The port must be the same.
func coversHost(pattern, host string) bool {
	patternName, patternPort, _ := strings.Cut(pattern, ":")
	name, port, _ := strings.Cut(host, ":")
	matches, _ := path.Match(strings.ReplaceAll(patternName, ".", "/"), strings.ReplaceAll(name, ".", "/"))
	return pattern == host || matches && patternPort == port // the first is for an IPv6 address
}

package containerd

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"

	"github.com/containerd/containerd/v2/core/remotes/docker"
	"github.com/containerd/containerd/v2/core/remotes/docker/config"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const hostsFile = "hosts.toml"

// configureHosts is config.ConfigureHosts for a hosts.toml that may begin with a byte order mark. containerd's client
// refuses one, and takes nothing but a folder. So it gets a temporary one, with the plain text and links to the rest.
func configureHosts(ctx context.Context, options config.HostOptions) docker.RegistryHosts {
	return func(host string) ([]docker.RegistryHost, error) {
		folder, _ := options.HostDir(host) // the client asks again, and reports a failure
		text, _ := os.ReadFile(filepath.Join(folder, hostsFile))
		plain, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), text)
		if folder == "" || err != nil || bytes.Equal(plain, text) {
			return config.ConfigureHosts(ctx, options)(host)
		}
		temporary, err := os.MkdirTemp("", "berth-hosts-")
		if err != nil {
			return nil, err
		}
		defer func() { _ = os.RemoveAll(temporary) }()
		if err := linkFolder(temporary, folder, plain); err != nil {
			return nil, err
		}
		inTemporary := options
		inTemporary.HostDir = func(string) (string, error) { return temporary, nil }
		return config.ConfigureHosts(ctx, inTemporary)(host)
	}
}

// linkFolder fills a folder with a hosts.toml, and with links to the other files of another, such as certificates.
func linkFolder(to, from string, hosts []byte) error {
	from, err := filepath.Abs(from)
	if err != nil {
		return err
	}
	entries, err := os.ReadDir(from)
	for _, entry := range entries {
		if name := entry.Name(); name != hostsFile {
			err = errors.Join(err, os.Symlink(filepath.Join(from, name), filepath.Join(to, name)))
		}
	}
	return errors.Join(err, os.WriteFile(filepath.Join(to, hostsFile), hosts, 0o600))
}

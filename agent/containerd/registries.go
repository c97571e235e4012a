package containerd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"

	"github.com/containerd/containerd/v2/core/remotes"
	"github.com/containerd/containerd/v2/core/remotes/docker"
	"github.com/containerd/containerd/v2/core/remotes/docker/config"
	"github.com/containerd/errdefs"
	"github.com/containerd/log"
	"github.com/sirupsen/logrus"

	"berth/agent/registry"
)

func (r *Runtime) resolver(
	ctx context.Context, meter *meter, login func(host string) registry.Credential,
) remotes.Resolver {
	return docker.NewResolver(docker.ResolverOptions{Hosts: registryHosts(ctx, r.options.HostsDir, meter, login)})
}

// nthCredential logs in to each host with the nth credential that covers a repository there, or else the last.
func nthCredential(keyring registry.Keyring, repository string, n int) func(host string) registry.Credential {
	return func(host string) (c registry.Credential) {
		if fitting := keyring.For(host, repository); len(fitting) > 0 { // the host may be a mirror
			c = fitting[min(n, len(fitting)-1)]
		}
		return c
	}
}

func registryHosts(
	ctx context.Context, hostsDir string, meter *meter, login func(host string) registry.Credential,
) docker.RegistryHosts {
	return configureHosts(ctx, config.HostOptions{
		HostDir: config.HostDirFromRoot(hostsDir),
		Credentials: func(host string) (string, string, error) {
			c := login(host)
			return c.Username, c.Secret, nil
		},
		UpdateClient: func(c *http.Client) error {
			if _, metered := c.Transport.(meteredTransport); !metered {
				c.Transport = meteredTransport{notTLSTransport{c.Transport}, meter}
			}
			return nil
		},
	})
}

// CheckRegistries returns what is wrong with the node's credentials and with each registry's hosts.toml.
func CheckRegistries(dockerConfig, hostsDir string) []error {
	_, err := readKeyring(dockerConfig)
	failures := []error{err}
	entries, _ := os.ReadDir(hostsDir) // it need not exist
	for _, entry := range entries {
		if folder := filepath.Join(hostsDir, entry.Name()); exists(folder + "/.") {
			failures = append(failures, checkHostsFolder(folder))
		}
	}
	return slices.DeleteFunc(failures, func(err error) bool { return err == nil })
}

func readKeyring(path string) (registry.Keyring, error) {
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	keyring, err := registry.Parse(text)
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", path, err)
	}
	return keyring, nil
}

func checkHosts(hostsDir, host string) error {
	folder, err := config.HostDirFromRoot(hostsDir)(host)
	if errdefs.IsNotFound(err) {
		return nil
	} else if err != nil {
		return err
	}
	return checkHostsFolder(folder)
}

// checkHostsFolder fails if a folder's hosts.toml is broken. containerd's client only logs that, and then goes past
// the mirrors to the registry itself.
func checkHostsFolder(folder string) error {
	var logged loggedError
	logger := logrus.New()
	logger.SetOutput(io.Discard)
	logger.AddHook(&logged)
	ctx := log.WithLogger(context.Background(), logrus.NewEntry(logger))
	hosts := configureHosts(ctx, config.HostOptions{HostDir: func(string) (string, error) { return folder, nil }})
	_, err := hosts(filepath.Base(folder))
	if err := errors.Join(logged.err, err); err != nil {
		return fmt.Errorf("reading %s: %w", filepath.Join(folder, hostsFile), err)
	}
	return nil
}

// loggedError is a logrus.Hook that keeps the last error.
type loggedError struct{ err error }

func (*loggedError) Levels() []logrus.Level { return []logrus.Level{logrus.ErrorLevel} }

func (l *loggedError) Fire(entry *logrus.Entry) error {
	l.err, _ = entry.Data[logrus.ErrorKey].(error)
	return nil
}

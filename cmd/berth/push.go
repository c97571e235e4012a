package main

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/urfave/cli/v2"

	"berth/agent/containerd"
	"berth/agent/folder"
	"berth/internal/artifact"
)

// uploadTimeout is how long one request of a push may take.
const uploadTimeout = 10 * time.Minute

func pushCommand() *cli.Command {
	return &cli.Command{
		Name: "push", Usage: "Check a folder of manifests, and publish it in a registry for nodes to follow",
		UsageText: "berth push FOLDER oci://REGISTRY/REPOSITORY:TAG [options]",
		Description: `It needs no agent. It prints the version's name by digest, which is what cosign signs.

berth push site oci://registry.example/site:stable
berth push site oci://registry.example/site:stable --revision "$(git rev-parse HEAD)"`,
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "revision", Usage: "have nodes show `TEXT`, such as a git commit, with the version"},
			&cli.StringFlag{Name: "source", Usage: "record the `URL` that the files are from"},
			skipUnsupportedFlag(),
			&cli.StringFlag{
				Name: "docker-config", EnvVars: envVars("docker-config"),
				Usage: "take credentials from `FILE` (default: config.json in $DOCKER_CONFIG or ~/.docker)",
			},
			&cli.StringFlag{
				Name: "hosts-dir", EnvVars: envVars("hosts-dir"), Value: "/etc/containerd/certs.d",
				Usage: "take CAs from the hosts.toml files in `DIR`",
			},
		},
		Action: action(push),
	}
}

func push(s *session) error {
	if s.NArg() != 2 {
		return usageError(s.Context, "give a folder, and oci://REGISTRY/REPOSITORY:TAG")
	}
	reference, err := artifact.ParseReference(s.Args().Get(1))
	if err != nil {
		return err
	}
	if reference.Tag == "" {
		return usageError(s.Context, "give a tag; the digest follows from the files")
	}
	archive, err := s.packAndCheck(s.Args().First())
	if err != nil {
		return err
	}
	home, _ := os.UserHomeDir() // without one, there are no credentials
	dockerDir := cmp.Or(os.Getenv("DOCKER_CONFIG"), filepath.Join(cmp.Or(home, "/"), ".docker"))
	registry := containerd.NewArtifacts(containerd.Options{
		DockerConfig: cmp.Or(s.String("docker-config"), filepath.Join(dockerDir, "config.json")),
		HostsDir:     s.String("hosts-dir"), PullTimeout: uploadTimeout,
	})
	version := artifact.Artifact{Archive: archive, Source: s.String("source"), Revision: s.String("revision")}
	digest, err := version.Push(s.ctx, registry, reference)
	if err != nil {
		return fmt.Errorf("pushing to %s: %w", reference, err)
	}
	_, err = fmt.Fprintln(s, reference.WithDigest(digest).Name())
	return err
}

// packAndCheck reads the archive as a node will, so that what is checked is what is published.
func (s *session) packAndCheck(dir string) ([]byte, error) {
	archive, err := folder.Pack(dir)
	if err != nil {
		return nil, err
	}
	var version folder.Version
	version.Reference = dir
	version.Files, err = folder.Unpack(s.ctx, archive, os.TempDir())
	if err != nil {
		return nil, err
	}
	reader := version.Read(s.Bool("skip-unsupported"))
	for _, warning := range reader.Warnings {
		s.warn(warning.String())
	}
	return archive, reader.Err()
}

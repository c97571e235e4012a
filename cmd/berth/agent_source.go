package main

import (
	"time"

	"github.com/urfave/cli/v2"

	"berth/agent/daemon"
	"berth/internal/artifact"
)

func sourceFlags() []cli.Flag {
	return []cli.Flag{
		&cli.StringFlag{
			Name: "manifest-source", EnvVars: envVars("manifest-source"),
			Usage: "follow the manifests at `URL`: oci://REGISTRY/REPOSITORY:TAG, or @DIGEST",
		},
		&cli.DurationFlag{
			Name: "manifest-interval", EnvVars: envVars("manifest-interval"), Value: daemon.DefaultManifestInterval,
			Usage: "ask the manifest source for its version every `TIME`",
		},
		&cli.StringFlag{
			Name: "manifest-key", EnvVars: envVars("manifest-key"),
			Usage: "apply only the versions that cosign has signed for a public key in `FILE`",
		},
	}
}

func sourceOptions(c *cli.Context) (o daemon.SourceOptions, err error) {
	o.Interval, o.KeyFile = c.Duration("manifest-interval"), c.String("manifest-key")
	switch url := c.String("manifest-source"); {
	case o.Interval < time.Second || o.Interval > 7*24*time.Hour:
		return o, usageError(c, "--manifest-interval must be from 1s to 168h")
	case url == "" && o.KeyFile != "":
		return o, usageError(c, "--manifest-key needs --manifest-source; the manifest folder has no signatures")
	case url != "":
		o.Reference, err = artifact.ParseReference(url)
	}
	if err != nil {
		return o, usageError(c, "--manifest-source: %v", err)
	}
	return o, nil
}

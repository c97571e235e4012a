package containerd

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/containerd/containerd/v2/pkg/oci"
	imagespec "github.com/opencontainers/image-spec/specs-go/v1"

	"berth/agent/pod"
)

// process merges a container's command, working folder and variables with those of its image.
func process(image imagespec.ImageConfig, config pod.Config) []oci.SpecOpts {
	options := []oci.SpecOpts{
		oci.WithProcessArgs(commandLine(image, config)...),
		oci.WithProcessCwd(path.Join("/", cmp.Or(config.WorkingDir, image.WorkingDir))),
		oci.WithDefaultPathEnv,
	}
	if config.TTY {
		options = append(options, oci.WithTTY)
	}
	if config.Hostname != "" {
		options = append(options, oci.WithEnv([]string{"HOSTNAME=" + config.Hostname}))
	}
	for _, variable := range image.Env { // one at a time, so that the last of a name replaces the others
		if !strings.HasPrefix(variable, "=") { // runc refuses one without a name
			options = append(options, oci.WithEnv([]string{variable}))
		}
	}
	return append(options, oci.WithEnv(config.Env))
}

func commandLine(image imagespec.ImageConfig, config pod.Config) []string {
	if len(config.Command) > 0 {
		return slices.Concat(config.Command, config.Args)
	}
	entrypoint, args := image.Entrypoint, image.Cmd
	if slices.Equal(entrypoint, []string{""}) { // how some images clear that of their base
		entrypoint = nil
	}
	if len(config.Args) > 0 {
		args = config.Args
	}
	return slices.Concat(entrypoint, args)
}

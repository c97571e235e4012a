package pod

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// configure works out the next container of a slot, and prepares the paths that it needs.
func (w *worker) configure(s *slot) (Config, error) {
	env, lookup := environment(s.spec, w.sandbox.Hostname)
	image := s.image.found
	config := Config{
		ID: newID(w.uid), Labels: containerLabels(w.pod, s.spec.Name), Image: image.Name,
		Command: expandAll(s.spec.Command, lookup), Args: expandAll(s.spec.Args, lookup),
		Env: env, WorkingDir: s.spec.WorkingDir, Namespaces: w.sandbox.Namespaces,
		Note: Note{
			Pod: keepsake(w.pod), Container: s.spec.Name,
			Image: s.spec.Image, ImageID: s.image.repository + "@" + image.Digest, StopSignal: image.StopSignal,
			Metadata: metadataUsed(w.pod, s.spec),
		},
	}
	if s.run != nil {
		config.Note.Attempt = s.run.number + 1
	}
	var err error
	if config.Mounts, err = mounts(w.pod, s.spec, w.sandbox.Mounts); err != nil {
		return Config{}, err
	}
	config.LogPath, err = w.logs.prepare(config.ID)
	return config, err
}

// environment returns a container's variables, and those of them that $(NAME) can refer to.
func environment(c *corev1.Container, hostname string) (env []string, defined map[string]string) {
	env, defined = []string{"HOSTNAME=" + hostname}, map[string]string{}
	for _, variable := range c.Env {
		defined[variable.Name] = expand(variable.Value, defined)
		env = slices.DeleteFunc(env, func(earlier string) bool { return strings.HasPrefix(earlier, variable.Name+"=") })
		env = append(env, variable.Name+"="+defined[variable.Name])
	}
	return env, defined
}

var variableReference = regexp.MustCompile(`\$\$|\$\([^)]*\)`)

// expand replaces $(NAME) and turns $$ into $. A reference to nothing stays as it is, for a shell to see.
func expand(text string, defined map[string]string) string {
	return variableReference.ReplaceAllStringFunc(text, func(match string) string {
		if match == "$$" {
			return "$"
		}
		if value, ok := defined[match[2:len(match)-1]]; ok {
			return value
		}
		return match
	})
}

func expandAll(words []string, defined map[string]string) (expanded []string) {
	for _, word := range words {
		expanded = append(expanded, expand(word, defined))
	}
	return expanded
}

// mounts returns a container's volumes with those of the pod's own files that they do not replace, parents first.
func mounts(pod *corev1.Pod, c *corev1.Container, shared []Mount) ([]Mount, error) {
	all := slices.Clone(shared)
	for _, wanted := range c.VolumeMounts {
		at := slices.IndexFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == wanted.Name })
		host := pod.Spec.Volumes[at].HostPath
		if host == nil { // a cluster's API token, the one other source that is accepted
			continue
		}
		if err := prepareHostPath(host.Path, *host.Type); err != nil {
			return nil, fmt.Errorf("volume %q: %w", wanted.Name, err)
		}
		mount := Mount{Source: host.Path, Target: path.Join("/", wanted.MountPath), ReadOnly: wanted.ReadOnly}
		all = append(slices.DeleteFunc(all, func(m Mount) bool { return m.Target == mount.Target }), mount)
	}
	slices.SortStableFunc(all, func(a, b Mount) int {
		return cmp.Compare(strings.Count(a.Target, "/"), strings.Count(b.Target, "/"))
	})
	return all, nil
}

var hostPathTypes = map[corev1.HostPathType]struct {
	mode fs.FileMode
	name string
}{
	corev1.HostPathDirectoryOrCreate: {fs.ModeDir, "directory"},
	corev1.HostPathDirectory:         {fs.ModeDir, "directory"},
	corev1.HostPathFileOrCreate:      {0, "file"},
	corev1.HostPathFile:              {0, "file"},
	corev1.HostPathSocket:            {fs.ModeSocket, "socket file"},
	corev1.HostPathCharDev:           {fs.ModeDevice | fs.ModeCharDevice, "character device"},
	corev1.HostPathBlockDev:          {fs.ModeDevice, "block device"},
}

func prepareHostPath(name string, kind corev1.HostPathType) error {
	info, err := os.Stat(name)
	if errors.Is(err, fs.ErrNotExist) {
		switch kind {
		case corev1.HostPathUnset, corev1.HostPathDirectoryOrCreate:
			return os.MkdirAll(name, 0o755)
		case corev1.HostPathFileOrCreate:
			file, err := os.OpenFile(name, os.O_CREATE, 0o644)
			if err != nil {
				return err
			}
			return file.Close()
		}
	} else if err != nil {
		return err
	}
	if want, checked := hostPathTypes[kind]; checked && (err != nil || info.Mode().Type() != want.mode) {
		return fmt.Errorf("hostPath type check failed: %s is not a %s", name, want.name)
	}
	return nil
}

package pod

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"berth/agent/inputs"
	"berth/specs"
)

func (w *worker) source() inputs.Source {
	from := inputs.Source{Pod: w.pod, Host: w.host, Get: w.node.Get}
	if w.sandbox != nil {
		from.PodIP, from.HostIP = w.sandbox.IP, w.sandbox.HostIP
	}
	return from
}

// environment returns a container's variables, or after a failure those up to it.
func (w *worker) environment(c *corev1.Container) (*inputs.Environment, error) {
	env := inputs.Over(w.traffic.Variables(w.pod))
	return env, w.source().Environment(c, env)
}

// configure works out the next container of a slot, and prepares the paths that it needs.
// redact takes its secrets out of an error, which may quote a command or a path that was made from them.
func (w *worker) configure(s *slot, folders map[string]string) (config Config, redact func(error) error, err error) {
	env, err := w.environment(s.spec)
	if err != nil {
		return Config{}, func(err error) error { return err }, err
	}
	redact = func(err error) error { return errors.New(env.Redact(err.Error())) }
	spec, image := &w.pod.Spec, s.image.found
	config = Config{
		ID: newID(w.uid, w.sandbox), Labels: containerLabels(w.pod, s.spec.Name), Image: image.Name,
		Command: env.ExpandAll(s.spec.Command), Args: env.ExpandAll(s.spec.Args), Env: withHostname(env.List(), w.sandbox.Hostname),
		WorkingDir: s.spec.WorkingDir, Stdin: s.spec.Stdin, TTY: s.spec.TTY, RuntimeClass: ptr.Deref(spec.RuntimeClassName, ""),
		Namespaces: w.sandbox.Namespaces, HostPID: spec.HostPID, Sysctls: map[string]string{},
		Resources: s.spec.Resources, OOMScore: oomScore(spec, s, w.host.Capacity.Memory().Value()),
		Note: Checkpoint{
			Pod: keepsake(w.pod), Container: s.spec.Name, Image: s.spec.Image, ImageID: s.image.repository + "@" + image.Digest,
			StopSignal: cmp.Or(string(ptr.Deref(s.hooks().StopSignal, "")), image.StopSignal),
			Metadata:   inputs.MetadataUsed(w.pod, s.spec), Crashes: s.crashes,
		},
	}
	config.LogPath = w.logs.Path(config.ID)
	if s.run != nil {
		config.Note.Attempt = s.run.number + 1
	}
	config.secure(spec.SecurityContext, s.spec.SecurityContext)
	if err := checkNonRoot(config.Security, image.User); err != nil {
		return Config{}, redact, err
	}
	if err := w.logs.prepare(config.ID); err != nil {
		return Config{}, redact, err
	}
	config.Mounts, err = w.mounts(s.spec, folders, env, w.logs.messagePath(config.ID))
	return config, redact, err
}

func withHostname(env []string, hostname string) []string {
	if slices.ContainsFunc(env, func(variable string) bool { return strings.HasPrefix(variable, "HOSTNAME=") }) {
		return env
	}
	return slices.Insert(env, 0, "HOSTNAME="+hostname)
}

func (c *Config) secure(pod *corev1.PodSecurityContext, own *corev1.SecurityContext) {
	s := ptr.Deref(own, corev1.SecurityContext{})
	s.RunAsUser, s.RunAsGroup = cmp.Or(s.RunAsUser, pod.RunAsUser), cmp.Or(s.RunAsGroup, pod.RunAsGroup)
	s.RunAsNonRoot, s.SeccompProfile = cmp.Or(s.RunAsNonRoot, pod.RunAsNonRoot), cmp.Or(s.SeccompProfile, pod.SeccompProfile)
	c.Security, c.Groups = s, slices.Clone(pod.SupplementalGroups)
	if pod.FSGroup != nil {
		c.Groups = append(c.Groups, *pod.FSGroup)
	}
	c.OnlyGroups = ptr.Deref(pod.SupplementalGroupsPolicy, "") == corev1.SupplementalGroupsPolicyStrict
	for _, sysctl := range pod.Sysctls {
		c.Sysctls[sysctl.Name] = sysctl.Value
	}
}

func checkNonRoot(s corev1.SecurityContext, imageUser string) error {
	user, _, _ := strings.Cut(imageUser, ":")
	uid, notNumeric := strconv.ParseInt(cmp.Or(user, "0"), 10, 64)
	switch {
	case !ptr.Deref(s.RunAsNonRoot, false):
	case s.RunAsUser != nil && *s.RunAsUser == 0:
		return errors.New("container's runAsUser breaks non-root policy")
	case s.RunAsUser != nil:
	case notNumeric != nil:
		return fmt.Errorf("container has runAsNonRoot and image has non-numeric user (%s), which may be root; set runAsUser", user)
	case uid == 0:
		return errors.New("container has runAsNonRoot and image will run as root; set runAsUser")
	}
	return nil
}

// oomScore says how soon the kernel should kill a container when the host runs out of memory.
// Between the two extremes, the more of the host's memory it has asked for, the later.
func oomScore(pod *corev1.PodSpec, s *slot, capacity int64) int {
	switch specs.QOSClass(pod) {
	case corev1.PodQOSGuaranteed:
		return -997
	case corev1.PodQOSBestEffort:
		return 1000
	}
	request := s.spec.Resources.Requests.Memory().Value()
	if s.role == sidecar { // it should not go before the containers that it serves
		smallest := slices.MinFunc(pod.Containers, func(a, b corev1.Container) int {
			return a.Resources.Requests.Memory().Cmp(*b.Resources.Requests.Memory())
		})
		request = max(request, smallest.Resources.Requests.Memory().Value())
	}
	share := 1000 * min(request, capacity) / max(capacity, 1)
	return int(min(max(1000-share, 3), 999))
}

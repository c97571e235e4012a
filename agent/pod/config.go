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

// environment returns a container's variables. On an error, it returns those before the one that failed.
func (w *worker) environment(c *corev1.Container) (*inputs.Environment, error) {
	env := inputs.Over(w.traffic.Variables(w.pod))
	return env, w.source().Environment(c, env)
}

// configure builds the configuration of a container's next attempt, and prepares the paths that it needs.
// redact removes secrets from an error, which may quote a command or a path that was expanded from them.
func (w *worker) configure(
	c *container, folders map[string]string,
) (config Config, redact func(error) error, err error) {
	env, err := w.environment(c.spec)
	if err != nil {
		return Config{}, func(err error) error { return err }, err
	}
	redact = func(err error) error { return errors.New(env.Redact(err.Error())) }
	spec, image := &w.pod.Spec, c.image.found
	config = Config{
		ID:           newID(w.uid, w.sandbox),
		Labels:       containerLabels(w.pod, c.spec.Name),
		Image:        image.Name,
		Command:      env.ExpandAll(c.spec.Command),
		Args:         env.ExpandAll(c.spec.Args),
		Env:          env.List(),
		Hostname:     w.sandbox.Hostname,
		WorkingDir:   c.spec.WorkingDir,
		Stdin:        c.spec.Stdin,
		TTY:          c.spec.TTY,
		RuntimeClass: ptr.Deref(spec.RuntimeClassName, ""),
		ShareShim:    len(w.containers) > 1,
		Namespaces:   w.sandbox.Namespaces,
		HostPID:      spec.HostPID,
		Pause:        w.pause(),
		Sysctls:      map[string]string{},
		Resources:    c.spec.Resources,
		OOMScore:     oomScore(spec, c, w.host.Capacity.Memory().Value()),
		Note: Checkpoint{
			Pod:        checkpointPod(w.pod),
			Container:  c.spec.Name,
			Image:      c.spec.Image,
			ImageID:    c.image.repository + "@" + image.Digest,
			StopSignal: cmp.Or(string(ptr.Deref(c.hooks().StopSignal, "")), image.StopSignal),
			Evictable:  hasStorageLimits(spec),
			Metadata:   inputs.MetadataUsed(w.pod, c.spec),
			Crashes:    c.crashes,
		},
	}
	config.LogPath = w.logs.Path(config.ID)
	if c.attempt != nil {
		config.Note.Attempt = c.attempt.number + 1
	}
	config.setSecurity(spec.SecurityContext, c.spec.SecurityContext)
	config.Security.AppArmorProfile = appArmorProfile(w.pod, c.spec)
	if err := checkNonRoot(config.Security, image.User); err != nil {
		return Config{}, redact, err
	}
	config.PIDTarget, err = w.pidTarget(c)
	if err != nil {
		return Config{}, redact, err
	}
	if err := w.logs.prepare(config.ID); err != nil {
		return Config{}, redact, err
	}
	config.Mounts, err = w.mounts(c.spec, folders, env, w.logs.messagePath(config.ID))
	return config, redact, err
}

func (c *Config) setSecurity(pod *corev1.PodSecurityContext, own *corev1.SecurityContext) {
	security := ptr.Deref(own, corev1.SecurityContext{})
	security.RunAsUser = cmp.Or(security.RunAsUser, pod.RunAsUser)
	security.RunAsGroup = cmp.Or(security.RunAsGroup, pod.RunAsGroup)
	security.RunAsNonRoot = cmp.Or(security.RunAsNonRoot, pod.RunAsNonRoot)
	security.SeccompProfile = cmp.Or(security.SeccompProfile, pod.SeccompProfile)
	c.Security = security
	c.Groups = slices.Clone(pod.SupplementalGroups)
	if pod.FSGroup != nil {
		c.Groups = append(c.Groups, *pod.FSGroup)
	}
	c.OnlyGroups = ptr.Deref(pod.SupplementalGroupsPolicy, "") == corev1.SupplementalGroupsPolicyStrict
	for _, sysctl := range pod.Sysctls {
		c.Sysctls[sysctl.Name] = sysctl.Value
	}
}

// appArmorProfile returns what a container asks for, in its own field, by the annotation that came before that field,
// or in its pod's field.
func appArmorProfile(pod *corev1.Pod, c *corev1.Container) *corev1.AppArmorProfile {
	if c.SecurityContext != nil && c.SecurityContext.AppArmorProfile != nil {
		return c.SecurityContext.AppArmorProfile
	}
	annotation := pod.Annotations["container.apparmor.security.beta.kubernetes.io/"+c.Name]
	switch name, isLocal := strings.CutPrefix(annotation, "localhost/"); {
	case isLocal:
		return &corev1.AppArmorProfile{Type: corev1.AppArmorProfileTypeLocalhost, LocalhostProfile: &name}
	case annotation == "unconfined":
		return &corev1.AppArmorProfile{Type: corev1.AppArmorProfileTypeUnconfined}
	case annotation == "runtime/default":
		return &corev1.AppArmorProfile{Type: corev1.AppArmorProfileTypeRuntimeDefault}
	}
	return pod.Spec.SecurityContext.AppArmorProfile
}

func checkNonRoot(security corev1.SecurityContext, imageUser string) error {
	user, _, _ := strings.Cut(imageUser, ":")
	uid, notNumeric := strconv.ParseInt(cmp.Or(user, "0"), 10, 64)
	switch {
	case !ptr.Deref(security.RunAsNonRoot, false):
	case security.RunAsUser != nil && *security.RunAsUser == 0:
		return errors.New("container's runAsUser breaks non-root policy")
	case security.RunAsUser != nil:
	case notNumeric != nil:
		return fmt.Errorf("container has runAsNonRoot and image has non-numeric user (%s), "+
			"which may be root; set runAsUser", user)
	case uid == 0:
		return errors.New("container has runAsNonRoot and image will run as root; set runAsUser")
	}
	return nil
}

// oomScore returns a container's oom_score_adj: how soon the kernel kills it when the host runs out of memory. In a
// Burstable pod, a larger memory request gives a lower score.
func oomScore(pod *corev1.PodSpec, c *container, capacity int64) int {
	switch specs.QOSClass(pod) {
	case corev1.PodQOSGuaranteed:
		return -997
	case corev1.PodQOSBestEffort:
		return 1000
	}
	request := c.spec.Resources.Requests.Memory().Value()
	if c.role == sidecar { // it should not be killed before the containers that it serves
		smallest := slices.MinFunc(pod.Containers, func(a, b corev1.Container) int {
			return a.Resources.Requests.Memory().Cmp(*b.Resources.Requests.Memory())
		})
		request = max(request, smallest.Resources.Requests.Memory().Value())
	}
	share := 1000 * min(request, capacity) / max(capacity, 1)
	return int(min(max(1000-share, 3), 999))
}

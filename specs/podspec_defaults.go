package specs

import (
	"cmp"

	"github.com/distribution/reference"
	corev1 "k8s.io/api/core/v1"
)

func defaultPodSpec(spec *corev1.PodSpec) {
	spec.RestartPolicy = cmp.Or(spec.RestartPolicy, corev1.RestartPolicyAlways)
	spec.DNSPolicy = cmp.Or(spec.DNSPolicy, corev1.DNSClusterFirst)
	spec.SchedulerName = cmp.Or(spec.SchedulerName, corev1.DefaultSchedulerName)
	spec.SecurityContext = cmp.Or(spec.SecurityContext, &corev1.PodSecurityContext{})
	spec.TerminationGracePeriodSeconds = cmp.Or(spec.TerminationGracePeriodSeconds, new(int64(30)))
	spec.ServiceAccountName = cmp.Or(spec.ServiceAccountName, spec.DeprecatedServiceAccount)
	spec.DeprecatedServiceAccount = spec.ServiceAccountName
	for i := range spec.Volumes {
		defaultVolumeSource(&spec.Volumes[i])
	}
	for c := range AllContainers(spec) {
		defaultContainer(c)
	}
}

func defaultVolumeSource(volume *corev1.Volume) {
	mode := func(given *int32) *int32 { return cmp.Or(given, new(int32(0o644))) }
	switch {
	case volume.VolumeSource == corev1.VolumeSource{}:
		volume.EmptyDir = &corev1.EmptyDirVolumeSource{}
	case volume.HostPath != nil:
		volume.HostPath.Type = cmp.Or(volume.HostPath.Type, new(corev1.HostPathUnset))
	case volume.ConfigMap != nil:
		volume.ConfigMap.DefaultMode = mode(volume.ConfigMap.DefaultMode)
	case volume.Secret != nil:
		volume.Secret.DefaultMode = mode(volume.Secret.DefaultMode)
	case volume.DownwardAPI != nil:
		volume.DownwardAPI.DefaultMode = mode(volume.DownwardAPI.DefaultMode)
	case volume.Projected != nil && !IsTokenVolume(*volume): // which is not mounted, and is hashed as it was given
		volume.Projected.DefaultMode = mode(volume.Projected.DefaultMode)
	}
	for _, source := range cmp.Or(Projected(*volume), &corev1.ProjectedVolumeSource{}).Sources {
		for _, item := range cmp.Or(source.DownwardAPI, &corev1.DownwardAPIProjection{}).Items {
			defaultFieldRef(item.FieldRef)
		}
	}
}

func defaultFieldRef(ref *corev1.ObjectFieldSelector) {
	if ref != nil {
		ref.APIVersion = cmp.Or(ref.APIVersion, "v1")
	}
}

func defaultContainer(c *corev1.Container) {
	c.ImagePullPolicy = cmp.Or(c.ImagePullPolicy, pullPolicyFor(c.Image))
	c.TerminationMessagePath = cmp.Or(c.TerminationMessagePath, corev1.TerminationMessagePathDefault)
	c.TerminationMessagePolicy = cmp.Or(c.TerminationMessagePolicy, corev1.TerminationMessageReadFile)
	for i, port := range c.Ports {
		c.Ports[i].Protocol = cmp.Or(port.Protocol, corev1.ProtocolTCP)
	}
	for _, env := range c.Env {
		if env.ValueFrom != nil {
			defaultFieldRef(env.ValueFrom.FieldRef)
		}
	}
	for _, probe := range []*corev1.Probe{c.StartupProbe, c.LivenessProbe, c.ReadinessProbe} {
		if probe == nil {
			continue
		}
		probe.TimeoutSeconds = cmp.Or(probe.TimeoutSeconds, 1)
		probe.PeriodSeconds = cmp.Or(probe.PeriodSeconds, 10)
		probe.SuccessThreshold = cmp.Or(probe.SuccessThreshold, 1)
		probe.FailureThreshold = cmp.Or(probe.FailureThreshold, 3)
		defaultHTTPGet(probe.HTTPGet)
		if probe.GRPC != nil {
			probe.GRPC.Service = cmp.Or(probe.GRPC.Service, new(""))
		}
	}
	hooks := cmp.Or(c.Lifecycle, &corev1.Lifecycle{})
	for _, hook := range []*corev1.LifecycleHandler{hooks.PostStart, hooks.PreStop} {
		if hook != nil {
			defaultHTTPGet(hook.HTTPGet)
		}
	}
}

func defaultHTTPGet(get *corev1.HTTPGetAction) {
	if get != nil {
		get.Path = cmp.Or(get.Path, "/")
		get.Scheme = cmp.Or(get.Scheme, corev1.URISchemeHTTP)
	}
}

// pullPolicyFor is Always for an image that names, or leaves to be implied, the tag "latest".
func pullPolicyFor(image string) corev1.PullPolicy {
	if named, err := reference.ParseNormalizedNamed(image); err == nil {
		if tagged, ok := reference.TagNameOnly(named).(reference.Tagged); ok && tagged.Tag() == "latest" {
			return corev1.PullAlways
		}
	}
	return corev1.PullIfNotPresent
}

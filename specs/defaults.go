package specs

import (
	"cmp"
	"maps"

	"github.com/distribution/reference"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// Default fills in what Kubernetes fills in.
//
// The defaults of a pod template feed its hash. Changing one, or adding one for
// a field that is already accepted, would roll every workload at the next apply.
func Default(obj Object) { KindOf(obj).rules.setDefaults(obj) }

func defaultDeployment(d *appsv1.Deployment) {
	spec := &d.Spec
	spec.Replicas = cmp.Or(spec.Replicas, new(int32(1)))
	spec.RevisionHistoryLimit = cmp.Or(spec.RevisionHistoryLimit, new(int32(10)))
	spec.ProgressDeadlineSeconds = cmp.Or(spec.ProgressDeadlineSeconds, new(int32(600)))
	spec.Strategy.Type = cmp.Or(spec.Strategy.Type, appsv1.RollingUpdateDeploymentStrategyType)
	if spec.Strategy.Type == appsv1.RollingUpdateDeploymentStrategyType {
		rolling := cmp.Or(spec.Strategy.RollingUpdate, &appsv1.RollingUpdateDeployment{})
		rolling.MaxSurge = cmp.Or(rolling.MaxSurge, new(intstr.FromString("25%")))
		rolling.MaxUnavailable = cmp.Or(rolling.MaxUnavailable, new(intstr.FromString("25%")))
		spec.Strategy.RollingUpdate = rolling
	}
	defaultPodSpec(&spec.Template.Spec)
}

func defaultSet(s *appsv1.ReplicaSet) {
	s.Spec.Replicas = cmp.Or(s.Spec.Replicas, new(int32(1)))
	defaultPodSpec(&s.Spec.Template.Spec)
}

func defaultController(c *corev1.ReplicationController) {
	c.Spec.Replicas = cmp.Or(c.Spec.Replicas, new(int32(1)))
	if c.Spec.Template == nil {
		return
	}
	if len(c.Spec.Selector) == 0 {
		c.Spec.Selector = maps.Clone(c.Spec.Template.Labels)
	}
	if len(c.Labels) == 0 {
		c.Labels = maps.Clone(c.Spec.Template.Labels)
	}
	defaultPodSpec(&c.Spec.Template.Spec)
}

// defaultPod also sets the defaults that Kubernetes gives to pods but not to templates.
func defaultPod(pod *corev1.Pod) {
	defaultPodSpec(&pod.Spec)
	pod.Spec.EnableServiceLinks = cmp.Or(pod.Spec.EnableServiceLinks, new(true))
	for c := range AllContainers(&pod.Spec) {
		for name, limit := range c.Resources.Limits {
			if c.Resources.Requests == nil {
				c.Resources.Requests = corev1.ResourceList{}
			}
			if _, given := c.Resources.Requests[name]; !given {
				c.Resources.Requests[name] = limit.DeepCopy()
			}
		}
		for i, port := range c.Ports {
			if pod.Spec.HostNetwork {
				c.Ports[i].HostPort = cmp.Or(port.HostPort, port.ContainerPort)
			}
		}
	}
}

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
		if defaultHTTPGet(probe.HTTPGet); probe.GRPC != nil {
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

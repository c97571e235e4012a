package specs

import (
	"iter"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// AllContainers yields a pod's init containers and then its regular ones, which is the order in which they start.
func AllContainers(spec *corev1.PodSpec) iter.Seq[*corev1.Container] {
	return func(yield func(*corev1.Container) bool) {
		for _, list := range [][]corev1.Container{spec.InitContainers, spec.Containers} {
			for i := range list {
				if !yield(&list[i]) {
					return
				}
			}
		}
	}
}

// IsSidecar reports whether an init container keeps running beside the regular containers. The result has no
// meaning for a regular container.
func IsSidecar(c *corev1.Container) bool {
	return c.RestartPolicy != nil && *c.RestartPolicy == corev1.ContainerRestartPolicyAlways
}

// Projected converts a configMap, secret, downwardAPI or projected volume to the projected form. It returns nil for
// other volumes, and for a cluster's token volume.
func Projected(volume corev1.Volume) *corev1.ProjectedVolumeSource {
	of := func(mode *int32, source corev1.VolumeProjection) *corev1.ProjectedVolumeSource {
		return &corev1.ProjectedVolumeSource{DefaultMode: mode, Sources: []corev1.VolumeProjection{source}}
	}
	switch c, s, d := volume.ConfigMap, volume.Secret, volume.DownwardAPI; {
	case c != nil:
		return of(c.DefaultMode, corev1.VolumeProjection{ConfigMap: &corev1.ConfigMapProjection{
			LocalObjectReference: c.LocalObjectReference, Items: c.Items, Optional: c.Optional,
		}})
	case s != nil:
		return of(s.DefaultMode, corev1.VolumeProjection{Secret: &corev1.SecretProjection{
			LocalObjectReference: corev1.LocalObjectReference{Name: s.SecretName}, Items: s.Items, Optional: s.Optional,
		}})
	case d != nil:
		return of(d.DefaultMode, corev1.VolumeProjection{DownwardAPI: &corev1.DownwardAPIProjection{Items: d.Items}})
	case IsTokenVolume(volume):
		return nil
	}
	return volume.Projected
}

// keySet gathers the keys of objects in one namespace.
type keySet struct {
	namespace string
	keys      []Key
	// requiredOnly leaves out the objects that a pod can start without.
	requiredOnly bool
}

func (s *keySet) refer(kind *Kind, name string, optional *bool) {
	if !s.requiredOnly || optional == nil || !*optional {
		s.add(kind, name)
	}
}

func (s *keySet) add(kind *Kind, name string) { s.keys = append(s.keys, Key{kind, s.namespace, name}) }

func (s *keySet) sorted() []Key {
	slices.SortFunc(s.keys, Key.Compare)
	return slices.Compact(s.keys)
}

// ConfigOf lists the ConfigMaps and Secrets that a pod's variables and volumes come from.
func ConfigOf(namespace string, spec *corev1.PodSpec) []Key {
	return configOf(keySet{namespace: namespace}, spec)
}

// RequiredConfigOf is ConfigOf without the references that are optional.
func RequiredConfigOf(namespace string, spec *corev1.PodSpec) []Key {
	return configOf(keySet{namespace: namespace, requiredOnly: true}, spec)
}

func configOf(used keySet, spec *corev1.PodSpec) []Key {
	for c := range AllContainersWithEphemeral(spec) {
		for _, from := range c.EnvFrom {
			if from.ConfigMapRef != nil {
				used.refer(ConfigMaps, from.ConfigMapRef.Name, from.ConfigMapRef.Optional)
			} else if from.SecretRef != nil {
				used.refer(Secrets, from.SecretRef.Name, from.SecretRef.Optional)
			}
		}
		for _, env := range c.Env {
			if from := env.ValueFrom; from != nil && from.ConfigMapKeyRef != nil {
				used.refer(ConfigMaps, from.ConfigMapKeyRef.Name, from.ConfigMapKeyRef.Optional)
			} else if from != nil && from.SecretKeyRef != nil {
				used.refer(Secrets, from.SecretKeyRef.Name, from.SecretKeyRef.Optional)
			}
		}
	}
	for _, volume := range spec.Volumes {
		if projected := Projected(volume); projected != nil {
			for _, source := range projected.Sources {
				if source.ConfigMap != nil {
					used.refer(ConfigMaps, source.ConfigMap.Name, source.ConfigMap.Optional)
				} else if source.Secret != nil {
					used.refer(Secrets, source.Secret.Name, source.Secret.Optional)
				}
			}
		}
	}
	return used.sorted()
}

// ConfigOfContainer is ConfigOf for one of a pod's containers, with the volumes that it mounts.
func ConfigOfContainer(namespace string, spec *corev1.PodSpec, c *corev1.Container) []Key {
	mounted := slices.DeleteFunc(slices.Clone(spec.Volumes), func(v corev1.Volume) bool {
		return !slices.ContainsFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool { return m.Name == v.Name })
	})
	return ConfigOf(namespace, &corev1.PodSpec{Containers: []corev1.Container{*c}, Volumes: mounted})
}

// ClaimsOf lists the claims among a pod's volumes.
func ClaimsOf(pod *corev1.Pod) []Key {
	used := keySet{namespace: pod.Namespace}
	for _, volume := range pod.Spec.Volumes {
		if claim := volume.PersistentVolumeClaim; claim != nil {
			used.add(Claims, claim.ClaimName)
		}
	}
	return used.sorted()
}

// PullSecretsOf lists a pod's imagePullSecrets, in their order.
func PullSecretsOf(pod *corev1.Pod) []Key {
	used := keySet{namespace: pod.Namespace}
	for _, secret := range pod.Spec.ImagePullSecrets {
		if secret.Name != "" { // charts leave the name empty when there is no secret
			used.add(Secrets, secret.Name)
		}
	}
	return used.keys
}

// Needs reports whether a pod refers to any of some objects.
func Needs(pod *corev1.Pod, keys []Key) bool {
	needed := slices.Concat(ConfigOf(pod.Namespace, &pod.Spec), ClaimsOf(pod), PullSecretsOf(pod))
	needed = append(needed, ServiceAccountOf(pod.Namespace, &pod.Spec))
	return slices.ContainsFunc(needed, func(key Key) bool { return slices.Contains(keys, key) })
}

// ContainerNamed returns a pod's container of any kind, or nil.
func ContainerNamed(spec *corev1.PodSpec, name string) *corev1.Container {
	for c := range AllContainersWithEphemeral(spec) {
		if c.Name == name {
			return c
		}
	}
	return nil
}

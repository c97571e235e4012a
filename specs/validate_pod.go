package specs

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"berth/specs/kruise"
)

func validatePod(pod *corev1.Pod) field.ErrorList {
	var c checks
	c.podMetadata(metadataPath, pod.Labels, pod.Annotations)
	c.podSpec(specPath, &pod.Spec)
	oneOf(&c, specPath.Child("restartPolicy"), pod.Spec.RestartPolicy,
		corev1.RestartPolicyAlways, corev1.RestartPolicyOnFailure, corev1.RestartPolicyNever)
	return c.errs
}

func validatePodUpdate(next, old *corev1.Pod) field.ErrorList {
	allowed := old.Spec.DeepCopy()
	allowed.Tolerations = next.Spec.Tolerations
	if !DifferOnlyInImages(allowed, &next.Spec) {
		return field.ErrorList{field.Forbidden(specPath,
			"only the images and tolerations of an existing pod can change; delete the pod first, or use a Deployment")}
	}
	return nil
}

// unique checks that a value has not been seen before.
func (c *checks) unique(path *field.Path, value string, seen sets.Set[string]) {
	if value != "" && seen.Has(value) {
		c.add(field.Duplicate(path, value))
	}
	seen.Insert(value)
}

// passable checks that the kernel can be given a text: it would end at a NUL.
func (c *checks) passable(path *field.Path, text string) {
	if strings.ContainsRune(text, 0) {
		c.add(field.Forbidden(path, "contains a NUL character"))
	}
}

func (c *checks) podSpec(path *field.Path, spec *corev1.PodSpec) {
	c.atLeast(path.Child("terminationGracePeriodSeconds"), *spec.TerminationGracePeriodSeconds, 0)
	if spec.Hostname != "" {
		c.matches(path.Child("hostname"), spec.Hostname, validation.IsDNS1123Label)
	}
	if spec.OS != nil {
		oneOf(c, path.Child("os", "name"), spec.OS.Name, corev1.Linux)
	}
	for i, gate := range spec.ReadinessGates {
		if gate.ConditionType != kruise.InPlaceGate {
			c.add(field.Forbidden(path.Child("readinessGates").Index(i), fmt.Sprintf("nothing here would ever set the condition %q", gate.ConditionType)))
		}
	}
	volumes := sets.New[string]()
	for i, volume := range spec.Volumes {
		c.volume(path.Child("volumes").Index(i), volume, volumes)
	}
	if len(spec.Containers) == 0 {
		c.add(field.Required(path.Child("containers"), ""))
	}
	names, hostPorts := sets.New[string](), sets.New[string]()
	for i := range spec.Containers {
		container, path := &spec.Containers[i], path.Child("containers").Index(i)
		c.unique(path.Child("name"), container.Name, names)
		c.container(path, container)
		c.ports(path.Child("ports"), container.Ports, spec.HostNetwork, hostPorts)
		c.mounts(path.Child("volumeMounts"), container.VolumeMounts, volumes)
	}
}

func (c *checks) volume(path *field.Path, volume corev1.Volume, names sets.Set[string]) {
	c.matches(path.Child("name"), volume.Name, validation.IsDNS1123Label)
	c.unique(path.Child("name"), volume.Name, names)
	host := volume.HostPath
	if host == nil {
		return
	}
	path = path.Child("hostPath")
	c.passable(path.Child("path"), host.Path)
	c.matches(path.Child("path"), host.Path, func(p string) []string {
		if !strings.HasPrefix(p, "/") || slices.Contains(strings.Split(p, "/"), "..") {
			return []string{"must be an absolute path without '..'"}
		}
		return nil
	})
	oneOf(c, path.Child("type"), *host.Type, corev1.HostPathUnset, corev1.HostPathDirectoryOrCreate, corev1.HostPathDirectory,
		corev1.HostPathFileOrCreate, corev1.HostPathFile, corev1.HostPathSocket, corev1.HostPathCharDev, corev1.HostPathBlockDev)
}

func (c *checks) container(path *field.Path, container *corev1.Container) {
	c.matches(path.Child("name"), container.Name, validation.IsDNS1123Label)
	c.matches(path.Child("image"), container.Image, func(image string) []string {
		if strings.TrimSpace(image) != image {
			return []string{"must not begin or end with white space"}
		}
		return nil
	})
	oneOf(c, path.Child("imagePullPolicy"), container.ImagePullPolicy, corev1.PullAlways, corev1.PullIfNotPresent, corev1.PullNever)
	c.passable(path.Child("command"), strings.Join(container.Command, ""))
	c.passable(path.Child("args"), strings.Join(container.Args, ""))
	c.passable(path.Child("workingDir"), container.WorkingDir)
	for i, env := range container.Env {
		c.matches(path.Child("env").Index(i).Child("name"), env.Name, validation.IsRelaxedEnvVarName)
		c.passable(path.Child("env").Index(i).Child("value"), env.Value)
	}
	if container.ReadinessProbe != nil {
		c.probe(path.Child("readinessProbe"), container.ReadinessProbe)
	}
}

func (c *checks) ports(path *field.Path, ports []corev1.ContainerPort, hostNetwork bool, hostPorts sets.Set[string]) {
	names := sets.New[string]()
	for i, port := range ports {
		path := path.Index(i)
		if port.Name != "" {
			c.matches(path.Child("name"), port.Name, validation.IsValidPortName)
			c.unique(path.Child("name"), port.Name, names)
		}
		c.port(path.Child("containerPort"), intstr.FromInt32(port.ContainerPort))
		oneOf(c, path.Child("protocol"), port.Protocol, corev1.ProtocolTCP, corev1.ProtocolUDP, corev1.ProtocolSCTP)
		if hostNetwork && port.HostPort != 0 {
			c.unique(path.Child("hostPort"), fmt.Sprintf("%d/%s", port.HostPort, port.Protocol), hostPorts)
			if port.HostPort != port.ContainerPort {
				c.add(field.Invalid(path.Child("hostPort"), port.HostPort, "must equal containerPort on the host's network"))
			}
		}
	}
}

func (c *checks) port(path *field.Path, port intstr.IntOrString) {
	if port.Type == intstr.String {
		c.matches(path, port.StrVal, validation.IsValidPortName)
		return
	}
	for _, complaint := range validation.IsValidPortNum(int(port.IntVal)) {
		c.add(field.Invalid(path, port.IntVal, complaint))
	}
}

func (c *checks) mounts(path *field.Path, mounts []corev1.VolumeMount, volumes sets.Set[string]) {
	targets := sets.New[string]()
	for i, mount := range mounts {
		path := path.Index(i)
		if !volumes.Has(mount.Name) {
			c.add(field.NotFound(path.Child("name"), mount.Name))
		}
		if mount.MountPath == "" {
			c.add(field.Required(path.Child("mountPath"), ""))
		}
		c.passable(path.Child("mountPath"), mount.MountPath)
		c.unique(path.Child("mountPath"), mount.MountPath, targets)
	}
}

func (c *checks) probe(path *field.Path, probe *corev1.Probe) {
	c.atLeast(path.Child("initialDelaySeconds"), int64(probe.InitialDelaySeconds), 0)
	c.atLeast(path.Child("timeoutSeconds"), int64(probe.TimeoutSeconds), 0)
	c.atLeast(path.Child("periodSeconds"), int64(probe.PeriodSeconds), 0)
	c.atLeast(path.Child("successThreshold"), int64(probe.SuccessThreshold), 0)
	c.atLeast(path.Child("failureThreshold"), int64(probe.FailureThreshold), 0)

	handlers := 0
	if exec := probe.Exec; exec != nil {
		handlers++
		if len(exec.Command) == 0 {
			c.add(field.Required(path.Child("exec", "command"), ""))
		}
		c.passable(path.Child("exec", "command"), strings.Join(exec.Command, ""))
	}
	if get := probe.HTTPGet; get != nil {
		handlers++
		c.port(path.Child("httpGet", "port"), get.Port)
		oneOf(c, path.Child("httpGet", "scheme"), get.Scheme, corev1.URISchemeHTTP, corev1.URISchemeHTTPS)
		for i, header := range get.HTTPHeaders {
			path := path.Child("httpGet", "httpHeaders").Index(i)
			c.matches(path.Child("name"), header.Name, validation.IsHTTPHeaderName)
			if strings.ContainsAny(header.Value, "\r\n\x00") {
				c.add(field.Invalid(path.Child("value"), header.Value, "must be one line of text"))
			}
		}
	}
	if probe.TCPSocket != nil {
		handlers++
		c.port(path.Child("tcpSocket", "port"), probe.TCPSocket.Port)
	}
	if probe.GRPC != nil {
		handlers++
	}
	if handlers != 1 {
		c.add(field.Required(path, "give exactly one of exec, httpGet and tcpSocket"))
	}
}

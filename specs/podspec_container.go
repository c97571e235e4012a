package specs

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

func (c *checks) container(path *field.Path, container *corev1.Container, spec *corev1.PodSpec) {
	c.matches(path.Child("name"), container.Name, validation.IsDNS1123Label)
	c.matches(path.Child("image"), container.Image, func(image string) []string {
		if strings.TrimSpace(image) != image {
			return []string{"must not begin or end with white space"}
		}
		return nil
	})
	oneOf(c, path.Child("imagePullPolicy"), container.ImagePullPolicy,
		corev1.PullAlways, corev1.PullIfNotPresent, corev1.PullNever)
	oneOf(c, path.Child("terminationMessagePolicy"), container.TerminationMessagePolicy,
		corev1.TerminationMessageReadFile, corev1.TerminationMessageFallbackToLogsOnError)
	c.noNUL(path.Child("command"), strings.Join(container.Command, ""))
	c.noNUL(path.Child("args"), strings.Join(container.Args, ""))
	c.noNUL(path.Child("workingDir"), container.WorkingDir)
	c.environment(path, container, spec)
	c.mounts(path.Child("volumeMounts"), container, spec.Volumes)
	c.resources(path.Child("resources"), container.Resources)
	c.containerSecurity(path.Child("securityContext"), container)
	c.probe(path.Child("startupProbe"), container.StartupProbe, true)
	c.probe(path.Child("livenessProbe"), container.LivenessProbe, true)
	c.probe(path.Child("readinessProbe"), container.ReadinessProbe, false)
	if hooks := container.Lifecycle; hooks != nil {
		c.hook(path.Child("lifecycle", "postStart"), hooks.PostStart, spec)
		c.hook(path.Child("lifecycle", "preStop"), hooks.PreStop, spec)
	}
}

// containerTypeFields checks the fields that depend on whether a container is regular, init or sidecar.
func (c *checks) containerTypeFields(path *field.Path, container *corev1.Container, isInit bool, spec *corev1.PodSpec) {
	own := container.RestartPolicy
	isSidecar := isInit && IsSidecar(container)
	if own != nil && string(*own) != string(spec.RestartPolicy) && !isSidecar {
		c.add(field.Forbidden(path.Child("restartPolicy"),
			"must be the pod's, or Always in an init container, which makes it a sidecar"))
	}
	probed := container.StartupProbe != nil || container.LivenessProbe != nil || container.ReadinessProbe != nil
	hooked := container.Lifecycle != nil && *container.Lifecycle != corev1.Lifecycle{}
	if isInit && !isSidecar && (probed || hooked) {
		c.add(field.Forbidden(path,
			"an init container can have probes and hooks only as a sidecar, with restartPolicy: Always"))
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
		if port.HostIP != "" {
			c.matches(path.Child("hostIP"), port.HostIP, isAddress)
		}
		if port.HostPort == 0 {
			continue
		}
		c.port(path.Child("hostPort"), intstr.FromInt32(port.HostPort))
		address := strings.TrimPrefix(fmt.Sprintf("%s:%d/%s", port.HostIP, port.HostPort, port.Protocol), ":")
		c.unique(path.Child("hostPort"), address, hostPorts)
		if !hostNetwork && port.Protocol == corev1.ProtocolSCTP {
			c.add(field.Forbidden(path.Child("protocol"), noSCTP))
		}
		if hostNetwork && port.HostPort != port.ContainerPort {
			c.add(field.Invalid(path.Child("hostPort"), port.HostPort,
				"must equal containerPort on the host's network"))
		}
	}
}

// probe checks a probe. kills is true for liveness and startup probes, whose failure kills the container.
func (c *checks) probe(path *field.Path, probe *corev1.Probe, kills bool) {
	if probe == nil {
		return
	}
	c.atLeast(path.Child("initialDelaySeconds"), int64(probe.InitialDelaySeconds), 0)
	c.atLeast(path.Child("timeoutSeconds"), int64(probe.TimeoutSeconds), 0)
	c.atLeast(path.Child("periodSeconds"), int64(probe.PeriodSeconds), 0)
	c.atLeast(path.Child("successThreshold"), int64(probe.SuccessThreshold), 0)
	c.atLeast(path.Child("failureThreshold"), int64(probe.FailureThreshold), 0)
	if kills && probe.SuccessThreshold > 1 {
		c.add(field.Invalid(path.Child("successThreshold"), probe.SuccessThreshold, "must be 1"))
	}
	if grace := probe.TerminationGracePeriodSeconds; grace != nil && kills {
		c.atLeast(path.Child("terminationGracePeriodSeconds"), *grace, 1)
	} else if grace != nil {
		c.add(field.Forbidden(path.Child("terminationGracePeriodSeconds"), "a readiness probe stops no container"))
	}
	c.action(path, probe.Exec, probe.HTTPGet)
	if probe.TCPSocket != nil {
		c.port(path.Child("tcpSocket", "port"), probe.TCPSocket.Port)
	}
	if probe.GRPC != nil {
		c.port(path.Child("grpc", "port"), intstr.FromInt32(probe.GRPC.Port))
	}
	exactlyOne(c, path, probe.ProbeHandler, "exec, httpGet, tcpSocket and grpc")
}

func (c *checks) hook(path *field.Path, hook *corev1.LifecycleHandler, spec *corev1.PodSpec) {
	if hook == nil {
		return
	}
	c.action(path, hook.Exec, hook.HTTPGet)
	if sleep := hook.Sleep; sleep != nil && (sleep.Seconds < 0 || sleep.Seconds > *spec.TerminationGracePeriodSeconds) {
		c.add(field.Invalid(path.Child("sleep", "seconds"), sleep.Seconds,
			"must be from 0 to terminationGracePeriodSeconds"))
	}
	exactlyOne(c, path, *hook, "exec, httpGet and sleep")
}

// action checks what probes and hooks have in common.
func (c *checks) action(path *field.Path, exec *corev1.ExecAction, get *corev1.HTTPGetAction) {
	if exec != nil {
		if len(exec.Command) == 0 {
			c.add(field.Required(path.Child("exec", "command"), ""))
		}
		c.noNUL(path.Child("exec", "command"), strings.Join(exec.Command, ""))
	}
	if get == nil {
		return
	}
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

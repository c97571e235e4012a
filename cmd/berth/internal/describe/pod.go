package describe

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"berth/specs"
)

func (w writer) pod(pod *corev1.Pod) {
	w.field("Node", strings.TrimSuffix(pod.Spec.NodeName+"/"+pod.Status.HostIP, "/"))
	status := string(pod.Status.Phase)
	if grace := pod.DeletionGracePeriodSeconds; grace != nil {
		status = fmt.Sprintf("Terminating (%s, with a grace period of %ds)", status, *grace)
	}
	w.field("Status", status)
	w.optional("Reason", pod.Status.Reason)
	w.optional("Message", pod.Status.Message)
	w.field("IP", pod.Status.PodIP)
	w.podSpec(&pod.Spec, specs.AllStatusesWithEphemeral(pod))
	w.conditions(pod, "Type", "Status")
	w.optional("QoS Class", string(pod.Status.QOSClass))
}

func (w writer) template(template *corev1.PodTemplateSpec) {
	w = w.section("Pod Template")
	w.pairs("Labels", "=", template.Labels)
	if len(template.Annotations) > 0 {
		w.pairs("Annotations", ": ", template.Annotations)
	}
	w.podSpec(&template.Spec, nil)
}

func (w writer) podSpec(spec *corev1.PodSpec, statuses []corev1.ContainerStatus) {
	w.optional("Runtime Class Name", ptr.Deref(spec.RuntimeClassName, ""))
	if len(spec.InitContainers) > 0 {
		w.section("Init Containers").containers(spec.InitContainers, statuses)
	}
	w.section("Containers").containers(spec.Containers, statuses)
	var ephemeral []corev1.Container
	for c := range specs.EphemeralContainers(spec) {
		ephemeral = append(ephemeral, *c)
	}
	if len(ephemeral) > 0 {
		w.section("Ephemeral Containers").containers(ephemeral, statuses)
	}
	w.podVolumes(spec.Volumes)
}

func (w writer) containers(containers []corev1.Container, statuses []corev1.ContainerStatus) {
	for _, c := range containers {
		inner := w.section(c.Name)
		inner.process(c)
		i := slices.IndexFunc(statuses, func(s corev1.ContainerStatus) bool { return s.Name == c.Name })
		if i >= 0 {
			inner.containerStatus(statuses[i])
		}
		inner.resources("Limits", c.Resources.Limits)
		inner.resources("Requests", c.Resources.Requests)
		inner.optional("Liveness", describeProbe(c.LivenessProbe))
		inner.optional("Readiness", describeProbe(c.ReadinessProbe))
		inner.optional("Startup", describeProbe(c.StartupProbe))
		inner.environment(c)
		inner.mounts(c.VolumeMounts)
	}
}

func (w writer) process(c corev1.Container) {
	w.field("Image", c.Image)
	var ports, hostPorts []string
	for _, port := range c.Ports {
		text := fmt.Sprintf("%d/%s (%s)", port.ContainerPort, port.Protocol, port.Name)
		ports = append(ports, strings.TrimSuffix(text, " ()"))
		if port.HostPort != 0 {
			hostPorts = append(hostPorts, fmt.Sprintf("%d/%s", port.HostPort, port.Protocol))
		}
	}
	w.field("Ports", strings.Join(ports, ", "))
	w.optional("Host Ports", strings.Join(hostPorts, ", "))
	if len(c.Command) > 0 {
		w.list("Command", c.Command)
	}
	if len(c.Args) > 0 {
		w.list("Args", c.Args)
	}
	w.optional("Restart Policy", string(ptr.Deref(c.RestartPolicy, "")))
}

func (w writer) resources(name string, amounts corev1.ResourceList) {
	if len(amounts) == 0 {
		return
	}
	inner := w.section(name)
	for _, resource := range slices.Sorted(maps.Keys(amounts)) {
		inner.field(string(resource), new(amounts[resource]).String())
	}
}

// environment says where each variable comes from. It looks none up, so it cannot show a Secret's value.
func (w writer) environment(c corev1.Container) {
	var sources, variables []string
	for _, from := range c.EnvFrom {
		var source string
		if ref := from.ConfigMapRef; ref != nil {
			source = "ConfigMap " + ref.Name + ifOptional(ref.Optional)
		} else if ref := from.SecretRef; ref != nil {
			source = "Secret " + ref.Name + ifOptional(ref.Optional)
		}
		if from.Prefix != "" {
			source += " with the prefix " + from.Prefix
		}
		sources = append(sources, source)
	}
	if len(sources) > 0 {
		w.list("Environment Variables from", sources)
	}
	for _, variable := range c.Env {
		variables = append(variables, variable.Name+": "+describeValue(variable))
	}
	w.list("Environment", variables)
}

func describeValue(variable corev1.EnvVar) string {
	switch from := ptr.Deref(variable.ValueFrom, corev1.EnvVarSource{}); {
	case from.ConfigMapKeyRef != nil:
		ref := from.ConfigMapKeyRef
		return fmt.Sprintf("<key %s of ConfigMap %s>%s", ref.Key, ref.Name, ifOptional(ref.Optional))
	case from.SecretKeyRef != nil:
		ref := from.SecretKeyRef
		return fmt.Sprintf("<key %s of Secret %s>%s", ref.Key, ref.Name, ifOptional(ref.Optional))
	case from.FieldRef != nil:
		return "<" + from.FieldRef.FieldPath + ">"
	case from.ResourceFieldRef != nil:
		return "<" + from.ResourceFieldRef.Resource + ">"
	}
	return variable.Value
}

func ifOptional(optional *bool) string {
	if ptr.Deref(optional, false) {
		return " (optional)"
	}
	return ""
}

func describeProbe(probe *corev1.Probe) string {
	var how string
	switch {
	case probe == nil:
		return ""
	case probe.Exec != nil:
		how = fmt.Sprintf("exec %v", probe.Exec.Command)
	case probe.HTTPGet != nil:
		get := probe.HTTPGet
		how = fmt.Sprintf("http-get %s://%s:%s%s", strings.ToLower(string(get.Scheme)), get.Host, &get.Port, get.Path)
	case probe.GRPC != nil:
		how = strings.TrimSpace(fmt.Sprintf("grpc <pod>:%d %s", probe.GRPC.Port, ptr.Deref(probe.GRPC.Service, "")))
	case probe.TCPSocket != nil:
		how = fmt.Sprintf("tcp-socket %s:%s", probe.TCPSocket.Host, &probe.TCPSocket.Port)
	}
	return fmt.Sprintf("%s delay=%ds timeout=%ds period=%ds #success=%d #failure=%d", how,
		probe.InitialDelaySeconds, probe.TimeoutSeconds, probe.PeriodSeconds,
		probe.SuccessThreshold, probe.FailureThreshold)
}

func (w writer) containerStatus(status corev1.ContainerStatus) {
	w.optional("Container ID", status.ContainerID)
	w.optional("Image ID", status.ImageID)
	w.state("State", status.State)
	w.state("Last State", status.LastTerminationState)
	ready := corev1.ConditionFalse
	if status.Ready {
		ready = corev1.ConditionTrue
	}
	w.field("Ready", string(ready))
	w.field("Restart Count", fmt.Sprint(status.RestartCount))
}

func (w writer) state(name string, state corev1.ContainerState) {
	switch inner := w.indented(); {
	case state.Waiting != nil:
		w.field(name, "Waiting")
		inner.field("Reason", state.Waiting.Reason)
		inner.optional("Message", state.Waiting.Message)
	case state.Running != nil:
		w.field(name, "Running")
		inner.time("Started", state.Running.StartedAt)
	case state.Terminated != nil:
		w.field(name, "Terminated")
		inner.field("Reason", state.Terminated.Reason)
		inner.optional("Message", state.Terminated.Message)
		inner.field("Exit Code", fmt.Sprint(state.Terminated.ExitCode))
		inner.time("Started", state.Terminated.StartedAt)
		inner.time("Finished", state.Terminated.FinishedAt)
	}
}

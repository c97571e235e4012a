package main

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

func (p sheet) pod(pod *corev1.Pod) {
	p.field("Node", strings.TrimSuffix(pod.Spec.NodeName+"/"+pod.Status.HostIP, "/"))
	status := string(pod.Status.Phase)
	if grace := pod.DeletionGracePeriodSeconds; grace != nil {
		status = fmt.Sprintf("Terminating (%s, with a grace period of %ds)", status, *grace)
	}
	p.field("Status", status)
	p.field("IP", pod.Status.PodIP)
	p.podSpec(&pod.Spec, pod.Status.ContainerStatuses)
	var conditions [][]string
	for _, c := range pod.Status.Conditions {
		conditions = append(conditions, []string{string(c.Type), string(c.Status)})
	}
	p.table("Conditions", conditionHeader[:2], conditions)
	p.optional("QoS Class", string(pod.Status.QOSClass))
}

func (p sheet) template(template *corev1.PodTemplateSpec) {
	p = p.section("Pod Template")
	p.pairs("Labels", "=", template.Labels)
	if len(template.Annotations) > 0 {
		p.pairs("Annotations", ": ", template.Annotations)
	}
	p.podSpec(&template.Spec, nil)
}

func (p sheet) podSpec(spec *corev1.PodSpec, statuses []corev1.ContainerStatus) {
	containers := p.section("Containers")
	for _, c := range spec.Containers {
		inner := containers.section(c.Name)
		inner.container(c)
		if i := slices.IndexFunc(statuses, func(s corev1.ContainerStatus) bool { return s.Name == c.Name }); i >= 0 {
			inner.containerStatus(statuses[i])
		}
	}
	var volumes []string
	for _, volume := range spec.Volumes {
		if host := volume.HostPath; host != nil {
			volumes = append(volumes, strings.TrimSpace(fmt.Sprintf("%s: HostPath %s %s", volume.Name, host.Path, *host.Type)))
		}
	}
	p.list("Volumes", volumes)
}

func (p sheet) container(c corev1.Container) {
	p.field("Image", c.Image)
	var ports, env, mounts []string
	for _, port := range c.Ports {
		ports = append(ports, strings.TrimSuffix(fmt.Sprintf("%d/%s (%s)", port.ContainerPort, port.Protocol, port.Name), " ()"))
	}
	p.field("Ports", strings.Join(ports, ", "))
	if len(c.Command) > 0 {
		p.list("Command", c.Command)
	}
	if len(c.Args) > 0 {
		p.list("Args", c.Args)
	}
	if c.ReadinessProbe != nil {
		p.field("Readiness", describeProbe(c.ReadinessProbe))
	}
	for _, variable := range c.Env {
		env = append(env, variable.Name+": "+variable.Value)
	}
	p.list("Environment", env)
	for _, mount := range c.VolumeMounts {
		access := "rw"
		if mount.ReadOnly {
			access = "ro"
		}
		mounts = append(mounts, fmt.Sprintf("%s from %s (%s)", mount.MountPath, mount.Name, access))
	}
	p.list("Mounts", mounts)
}

func describeProbe(probe *corev1.Probe) string {
	var how string
	switch {
	case probe.Exec != nil:
		how = fmt.Sprintf("exec %v", probe.Exec.Command)
	case probe.HTTPGet != nil:
		get := probe.HTTPGet
		how = fmt.Sprintf("http-get %s://%s:%s%s", strings.ToLower(string(get.Scheme)), get.Host, &get.Port, get.Path)
	case probe.TCPSocket != nil:
		how = fmt.Sprintf("tcp-socket %s:%s", probe.TCPSocket.Host, &probe.TCPSocket.Port)
	}
	return fmt.Sprintf("%s delay=%ds timeout=%ds period=%ds #success=%d #failure=%d", how,
		probe.InitialDelaySeconds, probe.TimeoutSeconds, probe.PeriodSeconds, probe.SuccessThreshold, probe.FailureThreshold)
}

func (p sheet) containerStatus(status corev1.ContainerStatus) {
	p.optional("Container ID", status.ContainerID)
	p.optional("Image ID", status.ImageID)
	p.state("State", status.State)
	p.state("Last State", status.LastTerminationState)
	ready := corev1.ConditionFalse
	if status.Ready {
		ready = corev1.ConditionTrue
	}
	p.field("Ready", string(ready))
	p.field("Restart Count", fmt.Sprint(status.RestartCount))
}

func (p sheet) state(name string, state corev1.ContainerState) {
	switch inner := p.indented(); {
	case state.Waiting != nil:
		p.field(name, "Waiting")
		inner.field("Reason", state.Waiting.Reason)
		inner.optional("Message", state.Waiting.Message)
	case state.Running != nil:
		p.field(name, "Running")
		inner.time("Started", state.Running.StartedAt)
	case state.Terminated != nil:
		p.field(name, "Terminated")
		inner.field("Reason", state.Terminated.Reason)
		inner.optional("Message", state.Terminated.Message)
		inner.field("Exit Code", fmt.Sprint(state.Terminated.ExitCode))
		inner.time("Started", state.Terminated.StartedAt)
		inner.time("Finished", state.Terminated.FinishedAt)
	}
}

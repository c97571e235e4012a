package describe

import (
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"berth/agent/client"
	"berth/specs"
)

// Node fetches the node's pods and events, and prints its description. It is not in the table of kinds.
func Node(ctx context.Context, agent *client.Client, out io.Writer, node *corev1.Node) error {
	pods, err := agent.List(ctx, client.Query{Kind: specs.Pods})
	if err != nil {
		return err
	}
	events, err := agent.List(ctx, client.Query{Kind: specs.Events, Fields: "involvedObject.kind=Node"})
	if err != nil {
		return err
	}
	aligned(out, func(w writer) {
		w.node(node)
		w.allocation(node.Status.Allocatable, pods)
		w.events(events)
	})
	return nil
}

func (w writer) node(node *corev1.Node) {
	w.field("Name", node.Name)
	w.pairs("Labels", "=", node.Labels)
	w.pairs("Annotations", ": ", node.Annotations)
	w.time("CreationTimestamp", node.CreationTimestamp)
	w.nodeConditions(node.Status.Conditions)
	addresses := w.section("Addresses")
	for _, address := range node.Status.Addresses {
		addresses.field(string(address.Type), address.Address)
	}
	w.section("Capacity").amounts(node.Status.Capacity)
	w.section("Allocatable").amounts(node.Status.Allocatable)
	info, system := node.Status.NodeInfo, w.section("System Info")
	system.field("Kernel Version", info.KernelVersion)
	system.field("Operating System", info.OperatingSystem)
	system.field("Architecture", info.Architecture)
	system.field("Container Runtime Version", info.ContainerRuntimeVersion)
	system.field("Kubelet Version", info.KubeletVersion)
}

// nodeConditions has a row for each line of a message: a problem of the node lists its causes one to a line.
func (w writer) nodeConditions(conditions []corev1.NodeCondition) {
	var rows [][]string
	for _, c := range conditions {
		since := "-"
		if !c.LastTransitionTime.IsZero() {
			since = c.LastTransitionTime.Local().Format(time.RFC1123Z)
		}
		lines := strings.Split(c.Message, "\n")
		rows = append(rows, []string{string(c.Type), string(c.Status), since, c.Reason, lines[0]})
		for _, line := range lines[1:] {
			rows = append(rows, []string{"", "", "", "", line})
		}
	}
	w.table("Conditions", []string{"Type", "Status", "LastTransitionTime", "Reason", "Message"}, rows)
}

func (w writer) amounts(amounts corev1.ResourceList) {
	for _, name := range slices.Sorted(maps.Keys(amounts)) {
		w.field(string(name), amountOf(name, amounts))
	}
}

// allocation writes what the pods that have not ended ask for, each and in all.
func (w writer) allocation(allocatable corev1.ResourceList, pods []specs.Object) {
	names := []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory}
	cells := func(name corev1.ResourceName, r corev1.ResourceRequirements) []string {
		return []string{share(r.Requests[name], allocatable[name]), share(r.Limits[name], allocatable[name])}
	}
	total := corev1.ResourceRequirements{Requests: corev1.ResourceList{}, Limits: corev1.ResourceList{}}
	var rows, totals [][]string
	for _, obj := range pods {
		pod := obj.(*corev1.Pod)
		if specs.IsTerminal(pod) {
			continue
		}
		asked := specs.PodResources(&pod.Spec)
		addAmounts(total.Requests, asked.Requests)
		addAmounts(total.Limits, asked.Limits)
		row := []string{pod.Namespace, pod.Name}
		for _, name := range names {
			row = append(row, cells(name, asked)...)
		}
		rows = append(rows, append(row, specs.Age(pod.CreationTimestamp, time.Now())))
	}
	for _, name := range names {
		totals = append(totals, append([]string{string(name)}, cells(name, total)...))
	}
	header := []string{"Namespace", "Name", "CPU Requests", "CPU Limits", "Memory Requests", "Memory Limits", "Age"}
	w.table("Non-terminated Pods", header, rows)
	w.table("Allocated resources", []string{"Resource", "Requests", "Limits"}, totals)
}

func addAmounts(total, more corev1.ResourceList) {
	for name, amount := range more {
		sum := total[name]
		sum.Add(amount)
		total[name] = sum
	}
}

// share writes an amount with its percentage of the node's, rounded down.
func share(amount, whole resource.Quantity) string {
	if whole.IsZero() {
		return amount.String()
	}
	percent := 100 * float64(amount.MilliValue()) / float64(whole.MilliValue())
	return fmt.Sprintf("%s (%d%%)", amount.String(), int64(percent))
}

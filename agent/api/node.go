package api

import (
	"net/http"
	"runtime"
	"time"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"berth/specs"
)

// The Node is read off the host for each request. It is not stored, so it is not in the table of kinds and cannot be watched.

const nodesPath = "/api/v1/nodes"

var (
	nodeResource = metav1.APIResource{Name: "nodes", SingularName: "node", ShortNames: []string{"no"}, Kind: "Node", Verbs: []string{"get", "list"}}
	nodeColumns  = []metav1.TableColumnDefinition{
		{Name: "Name", Type: "string", Format: "name"}, {Name: "Status", Type: "string"}, {Name: "Roles", Type: "string"},
		{Name: "Age", Type: "string"}, {Name: "Version", Type: "string"},
		{Name: "Kernel-Version", Type: "string", Priority: 1}, {Name: "Container-Runtime", Type: "string", Priority: 1},
	}
)

func (s *server) node(c call) (*corev1.Node, error) {
	var system unix.Sysinfo_t
	var kernel unix.Utsname
	if err := unix.Sysinfo(&system); err != nil {
		return nil, err
	}
	if err := unix.Uname(&kernel); err != nil {
		return nil, err
	}
	node := &corev1.Node{TypeMeta: coreType("Node"), ObjectMeta: metav1.ObjectMeta{
		Name: s.NodeName, UID: types.UID(s.NodeName), CreationTimestamp: specs.Timestamp(time.Now().Add(-time.Duration(system.Uptime) * time.Second)),
		Labels: map[string]string{corev1.LabelHostname: s.NodeName, corev1.LabelOSStable: runtime.GOOS, corev1.LabelArchStable: runtime.GOARCH},
	}}
	capacity := corev1.ResourceList{
		corev1.ResourceCPU:    *resource.NewQuantity(int64(runtime.NumCPU()), resource.DecimalSI),
		corev1.ResourceMemory: *resource.NewQuantity(int64(system.Totalram)*int64(system.Unit), resource.BinarySI),
		corev1.ResourcePods:   *resource.NewQuantity(int64(s.MaxPods), resource.DecimalSI),
	}
	ready := corev1.NodeCondition{Type: corev1.NodeReady, Status: corev1.ConditionTrue, Reason: "AgentReady", LastHeartbeatTime: metav1.Now()}
	containerd, err := s.Runtime.Version(c.Context())
	if err != nil {
		ready.Status, ready.Reason, ready.Message, containerd = corev1.ConditionFalse, "ContainerdAway", err.Error(), "unknown"
	}
	node.Status = corev1.NodeStatus{
		Capacity: capacity, Allocatable: capacity, Conditions: []corev1.NodeCondition{ready},
		Addresses: []corev1.NodeAddress{{Type: corev1.NodeHostName, Address: s.NodeName}},
		NodeInfo: corev1.NodeSystemInfo{
			KernelVersion: unix.ByteSliceToString(kernel.Release[:]), OperatingSystem: runtime.GOOS, Architecture: runtime.GOARCH,
			KubeletVersion: kubernetesVersion, ContainerRuntimeVersion: "containerd://" + containerd,
		},
	}
	return node, nil
}

func (s *server) getNodes(c call) error {
	switch {
	case c.flag("watch"):
		return apierrors.NewMethodNotSupported(corev1.Resource(nodeResource.Name), "watch")
	case c.key.Name != "" && c.key.Name != s.NodeName:
		return apierrors.NewNotFound(corev1.Resource(nodeResource.Name), c.key.Name)
	}
	known := fields.Set{"metadata.name": s.NodeName, "spec.unschedulable": "false"}
	f, err := c.filterOn(known)
	if err != nil {
		return err
	}
	node, err := s.node(c)
	if err != nil {
		return err
	}
	nodes, t := []*corev1.Node{}, newTable("", nodeColumns)
	if f.labels.Matches(labels.Set(node.Labels)) && f.fields.Matches(known) {
		status, info := "Ready", node.Status.NodeInfo
		if node.Status.Conditions[0].Status != corev1.ConditionTrue {
			status = "NotReady"
		}
		nodes, t.Rows = append(nodes, node), append(t.Rows, row{Object: node, Cells: []string{
			node.Name, status, specs.None, specs.Age(node.CreationTimestamp, time.Now()), info.KubeletVersion, info.KernelVersion, info.ContainerRuntimeVersion,
		}})
	}
	switch {
	case c.wantsTable():
		send(c, http.StatusOK, t)
	case c.key.Name != "":
		send(c, http.StatusOK, node)
	default:
		send(c, http.StatusOK, List[*corev1.Node]{TypeMeta: coreType("NodeList"), Items: nodes})
	}
	return nil
}

package api

import (
	"errors"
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
	"k8s.io/apimachinery/pkg/watch"

	"berth/internal/sleep"
	"berth/specs"
	"berth/store"
)

// The Node is read off the host for each request. It is not stored, so it is not in the table of kinds.
// Its conditions are all that changes, so its version follows those, and a watch polls it.

const (
	nodesPath      = "/api/v1/nodes"
	nodePollPeriod = 2 * time.Second
)

var (
	nodeResource = metav1.APIResource{
		Name:         "nodes",
		SingularName: "node",
		ShortNames:   []string{"no"},
		Kind:         "Node",
		Verbs:        []string{"get", "list", "watch"},
	}
	nodeColumns = []metav1.TableColumnDefinition{
		{Name: "Name", Type: "string", Format: "name"},
		{Name: "Status", Type: "string"},
		{Name: "Roles", Type: "string"},
		{Name: "Age", Type: "string"},
		{Name: "Version", Type: "string"},
		{Name: "Kernel-Version", Type: "string", Priority: 1},
		{Name: "Container-Runtime", Type: "string", Priority: 1},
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
		Name: s.NodeName, UID: types.UID(s.NodeName),
		CreationTimestamp: specs.Timestamp(time.Now().Add(-time.Duration(system.Uptime) * time.Second)),
		Annotations:       map[string]string{specs.ClaimsFolderAnnotation: s.ClaimsFolder},
		Labels:            specs.LocalNode(s.NodeName).Labels,
	}}
	if version := s.Store.Setting(specs.ManifestVersionSetting); version != "" {
		node.Annotations[specs.ManifestVersionAnnotation] = version
	}
	capacity := corev1.ResourceList{
		corev1.ResourceCPU:    *resource.NewQuantity(int64(runtime.NumCPU()), resource.DecimalSI),
		corev1.ResourceMemory: *resource.NewQuantity(int64(system.Totalram)*int64(system.Unit), resource.BinarySI),
		corev1.ResourcePods:   *resource.NewQuantity(int64(s.MaxPods), resource.DecimalSI),
	}
	ready := corev1.NodeCondition{
		Type:              corev1.NodeReady,
		Status:            corev1.ConditionTrue,
		Reason:            "AgentReady",
		LastHeartbeatTime: metav1.Now(),
	}
	problems, generation := s.Problems.Conditions()
	node.ResourceVersion = store.FormatVersion(2*generation + 1)
	containerd, err := s.Runtime.Version(c.Context())
	if err != nil {
		ready.Status = corev1.ConditionFalse
		ready.Reason = "ContainerdAway"
		ready.Message = err.Error()
		containerd = "unknown"
		node.ResourceVersion = store.FormatVersion(2*generation + 2)
	}
	node.Status = corev1.NodeStatus{
		Capacity: capacity, Allocatable: capacity, Conditions: append([]corev1.NodeCondition{ready}, problems...),
		Addresses: []corev1.NodeAddress{{Type: corev1.NodeHostName, Address: s.NodeName}},
		NodeInfo: corev1.NodeSystemInfo{
			KernelVersion:           unix.ByteSliceToString(kernel.Release[:]),
			OperatingSystem:         runtime.GOOS,
			Architecture:            runtime.GOARCH,
			KubeletVersion:          kubernetesVersion,
			ContainerRuntimeVersion: "containerd://" + containerd,
		},
	}
	return node, nil
}

func (s *server) getNodes(c call) error {
	if c.key.Name != "" && c.key.Name != s.NodeName {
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
	nodes := []*corev1.Node{}
	if f.labels.Matches(labels.Set(node.Labels)) && f.fields.Matches(known) {
		nodes = append(nodes, node)
	}
	switch {
	case c.flag("watch"):
		return s.watchNode(c, node, len(nodes) > 0)
	case c.wantsTable():
		send(c, http.StatusOK, nodeTable(node.ResourceVersion, nodes...))
	case c.key.Name != "":
		send(c, http.StatusOK, node)
	default:
		send(c, http.StatusOK, List[*corev1.Node]{
			TypeMeta: coreType("NodeList"),
			Metadata: metav1.ListMeta{ResourceVersion: node.ResourceVersion},
			Items:    nodes,
		})
	}
	return nil
}

func nodeTable(version string, nodes ...*corev1.Node) table {
	t := newTable(version, nodeColumns)
	for _, node := range nodes {
		info := node.Status.NodeInfo
		status := "Ready"
		if node.Status.Conditions[0].Status != corev1.ConditionTrue {
			status = "NotReady"
		}
		t.Rows = append(t.Rows, row{Object: node, Cells: []string{
			node.Name, status, specs.None, specs.Age(node.CreationTimestamp, time.Now()),
			info.KubeletVersion, info.KernelVersion, info.ContainerRuntimeVersion,
		}})
	}
	return t
}

func (s *server) watchNode(c call, node *corev1.Node, selected bool) error {
	ctx, cancel, err := c.beginWatch()
	if err != nil {
		return err
	}
	defer cancel()
	sendEvent := func(change watch.EventType) error {
		switch {
		case !selected:
			return nil
		case c.wantsTable():
			return stream(c, WatchEvent[table]{change, nodeTable(node.ResourceVersion, node)})
		}
		return stream(c, WatchEvent[*corev1.Node]{change, node})
	}
	known := c.param("resourceVersion")
	if known == "" || known == "0" || c.flag("sendInitialEvents") {
		known = node.ResourceVersion
		err = errors.Join(sendEvent(watch.Added), c.endInitial(node.TypeMeta, node.ResourceVersion))
	}
	for ; err == nil && ctx.Err() == nil; node, err = s.node(c) {
		if node.ResourceVersion != known {
			err = sendEvent(watch.Modified)
		}
		err = errors.Join(err, c.flush())
		if err != nil {
			break // the client has gone
		}
		known = node.ResourceVersion
		sleep.For(ctx, nodePollPeriod)
	}
	return nil
}

package specs

import (
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	utilvalidation "k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// Node is what a pod's nodeName, nodeSelector and node affinity are matched against.
type Node struct {
	Name   string
	Labels labels.Set
}

// LocalNode returns the node that this process runs on, with the labels that a kubelet sets.
func LocalNode(name string) Node {
	return Node{Name: name, Labels: labels.Set{
		corev1.LabelHostname:      name,
		corev1.LabelOSStable:      runtime.GOOS,
		corev1.LabelArchStable:    runtime.GOARCH,
		"beta.kubernetes.io/os":   runtime.GOOS,
		"beta.kubernetes.io/arch": runtime.GOARCH,
	}}
}

// Mismatch says why a workload runs no pod on the node, or is "" if it does. Only the kinds that run a pod on each
// matching node are matched. The others ask for pods somewhere, and there is nowhere else.
func (n Node) Mismatch(workload Object) string {
	if !KindOf(workload).selectsNodes {
		return ""
	}
	spec, _, _ := PodSpecOf(workload)
	if spec.NodeName != "" && spec.NodeName != n.Name {
		return fmt.Sprintf("its nodeName is %q, and this node is %q", spec.NodeName, n.Name)
	}
	for _, key := range slices.Sorted(maps.Keys(spec.NodeSelector)) {
		if value, has := n.Labels[key]; !has || value != spec.NodeSelector[key] {
			wanted := key + "=" + spec.NodeSelector[key]
			return fmt.Sprintf("its nodeSelector asks for %s, and %s", wanted, n.describeLabel(key))
		}
	}
	required := requiredNodeAffinity(spec)
	if required == nil {
		return ""
	}
	var failures []string
	for _, term := range required.NodeSelectorTerms {
		failure := n.termMismatch(term)
		if failure == "" {
			return ""
		}
		failures = append(failures, failure)
	}
	return "its required node affinity " + strings.Join(failures, "; or it ")
}

func (n Node) termMismatch(term corev1.NodeSelectorTerm) string {
	if len(term.MatchExpressions)+len(term.MatchFields) == 0 {
		return "has an empty term, which matches no node"
	}
	for _, wanted := range term.MatchExpressions {
		requirement, err := labelRequirement(wanted)
		if err != nil || !requirement.Matches(n.Labels) {
			return fmt.Sprintf("asks for %s, and %s", describeRequirement(wanted), n.describeLabel(wanted.Key))
		}
	}
	for _, wanted := range term.MatchFields {
		if slices.Contains(wanted.Values, n.Name) != (wanted.Operator == corev1.NodeSelectorOpIn) {
			return fmt.Sprintf("asks for %s, and this node is %q", describeRequirement(wanted), n.Name)
		}
	}
	return ""
}

func (n Node) describeLabel(key string) string {
	if value, has := n.Labels[key]; has {
		return "this node has " + key + "=" + value
	}
	return "this node has no such label"
}

func describeRequirement(r corev1.NodeSelectorRequirement) string {
	return strings.TrimSpace(fmt.Sprintf("%s %s %s", r.Key, r.Operator, strings.Join(r.Values, ",")))
}

var nodeOperators = map[corev1.NodeSelectorOperator]selection.Operator{
	corev1.NodeSelectorOpIn:           selection.In,
	corev1.NodeSelectorOpNotIn:        selection.NotIn,
	corev1.NodeSelectorOpExists:       selection.Exists,
	corev1.NodeSelectorOpDoesNotExist: selection.DoesNotExist,
	corev1.NodeSelectorOpGt:           selection.GreaterThan,
	corev1.NodeSelectorOpLt:           selection.LessThan,
}

func labelRequirement(r corev1.NodeSelectorRequirement) (*labels.Requirement, error) {
	return labels.NewRequirement(r.Key, nodeOperators[r.Operator], r.Values)
}

func requiredNodeAffinity(spec *corev1.PodSpec) *corev1.NodeSelector {
	if spec.Affinity == nil || spec.Affinity.NodeAffinity == nil {
		return nil
	}
	return spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution
}

// nodeSelection checks the fields that Node.Mismatch reads.
func (c *checks) nodeSelection(path *field.Path, spec *corev1.PodSpec) {
	if spec.NodeName != "" {
		c.matches(path.Child("nodeName"), spec.NodeName, utilvalidation.IsDNS1123Subdomain)
	}
	c.add(metavalidation.ValidateLabels(spec.NodeSelector, path.Child("nodeSelector"))...)
	required := requiredNodeAffinity(spec)
	if required == nil {
		return
	}
	path = path.Child("affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution", "nodeSelectorTerms")
	if len(required.NodeSelectorTerms) == 0 {
		c.add(field.Required(path, "must have at least one term"))
	}
	for i, term := range required.NodeSelectorTerms {
		for j, r := range term.MatchExpressions {
			c.nodeLabelRequirement(path.Index(i).Child("matchExpressions").Index(j), r)
		}
		for j, r := range term.MatchFields {
			c.nodeFieldRequirement(path.Index(i).Child("matchFields").Index(j), r)
		}
	}
}

func (c *checks) nodeLabelRequirement(path *field.Path, r corev1.NodeSelectorRequirement) {
	oneOf(c, path.Child("operator"), r.Operator, slices.Sorted(maps.Keys(nodeOperators))...)
	operator := metav1.LabelSelectorOperator(r.Operator)
	switch {
	case nodeOperators[r.Operator] == "":
		return
	case r.Operator == corev1.NodeSelectorOpGt || r.Operator == corev1.NodeSelectorOpLt:
		if len(r.Values) != 1 {
			c.add(field.Required(path.Child("values"), "must be a single value with the operators Gt and Lt"))
			return
		}
		operator = metav1.LabelSelectorOpIn // its key and value have the same form
	}
	requirement := metav1.LabelSelectorRequirement{Key: r.Key, Operator: operator, Values: r.Values}
	options := metavalidation.LabelSelectorValidationOptions{}
	c.add(metavalidation.ValidateLabelSelectorRequirement(requirement, options, path)...)
}

func (c *checks) nodeFieldRequirement(path *field.Path, r corev1.NodeSelectorRequirement) {
	oneOf(c, path.Child("key"), r.Key, metav1.ObjectNameField)
	oneOf(c, path.Child("operator"), r.Operator, corev1.NodeSelectorOpIn, corev1.NodeSelectorOpNotIn)
	if len(r.Values) != 1 {
		c.add(field.Required(path.Child("values"), "must be a single value"))
		return
	}
	c.matches(path.Child("values").Index(0), r.Values[0], utilvalidation.IsDNS1123Subdomain)
}

package main

import (
	"errors"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"

	"berth/specs"
)

// nodesMeant reports whether a command line is about nodes, which are not in the table of
// kinds, and returns their names.
func nodesMeant(words []string) (names []string, ok bool) {
	if len(words) == 0 {
		return nil, false
	}
	kind, name, named := strings.Cut(words[0], "/")
	names = slices.Clone(words[1:])
	if named {
		names = append(names, name)
	}
	return names, slices.Contains([]string{"nodes", "node", "no"}, strings.ToLower(kind))
}

// nodeFault returns why a node is not ready, or nil.
func nodeFault(node *corev1.Node) *corev1.NodeCondition {
	for _, c := range node.Status.Conditions {
		if c.Type == corev1.NodeReady && c.Status != corev1.ConditionTrue {
			return &c
		}
	}
	return nil
}

func nodeState(node *corev1.Node) string {
	if nodeFault(node) != nil {
		return "NotReady"
	}
	return "Ready"
}

func (s *session) getNode(names []string, f format) error {
	if s.Bool("watch") || s.IsSet("selector") || s.IsSet("field-selector") || s.hasManifests() {
		return errors.New("there is one node, which this command neither watches nor selects")
	}
	node, err := s.agent.Node(s.ctx)
	if err != nil {
		return err
	}
	for _, name := range names {
		if name != node.Name && s.Bool("ignore-not-found") {
			return nil
		} else if name != node.Name {
			return apierrors.NewNotFound(corev1.Resource("nodes"), name)
		}
	}
	switch {
	case f.name == "name":
		s.say("node/" + node.Name)
		return nil
	case !f.isTable() && len(names) > 0:
		return printValue(s, f, node)
	case !f.isTable():
		return printValue(s, f, &list{APIVersion: "v1", Kind: "List", Items: []specs.Object{node}})
	}
	info := node.Status.NodeInfo
	header := []string{"NAME", "STATUS", "ROLES", "AGE", "VERSION"}
	row := []string{node.Name, nodeState(node), specs.None, specs.Age(node.CreationTimestamp, time.Now()), info.KubeletVersion}
	if f.name == "wide" {
		header, row = append(header, "KERNEL-VERSION", "CONTAINER-RUNTIME"), append(row, info.KernelVersion, info.ContainerRuntimeVersion)
	}
	if s.Bool("show-labels") {
		header, row = append(header, "LABELS"), append(row, labels.FormatLabels(node.Labels))
	}
	s.printTable(header, [][]string{row})
	return nil
}

// printTable prints rows, under their header unless --no-headers is given.
func (s *session) printTable(header []string, rows [][]string) {
	if !s.Bool("no-headers") {
		rows = slices.Insert(rows, 0, header)
	}
	new(table).print(s, rows)
}

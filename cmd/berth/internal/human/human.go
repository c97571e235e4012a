// Package human formats counts, sizes and references to objects for people to read.
package human

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/docker/go-units"
	corev1 "k8s.io/api/core/v1"

	"berth/agent/api"
	"berth/specs"
)

// Unknown fills a cell whose value could not be found out.
const Unknown = "<unknown>"

// Count returns a number with its noun, as in "1 pod" and "2 pods".
func Count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}

// OneLine replaces each run of white space with one space.
func OneLine(text string) string { return strings.Join(strings.Fields(text), " ") }

// ShortRef names an object without its API group, as in "deployment/web".
func ShortRef(obj specs.Object) string { return specs.KindOf(obj).Singular() + "/" + obj.GetName() }

// NamespaceFlag is what a suggested command needs to find an object.
func NamespaceFlag(obj specs.Object) string {
	if cmp.Or(obj.GetNamespace(), corev1.NamespaceDefault) == corev1.NamespaceDefault {
		return ""
	}
	return " -n " + obj.GetNamespace()
}

// NamespacedRef is ShortRef followed by NamespaceFlag, as in "deployment/web -n shop".
func NamespacedRef(obj specs.Object) string { return ShortRef(obj) + NamespaceFlag(obj) }

// Mebibytes rounds up, so that nothing that runs seems to take no memory.
func Mebibytes(n int64) string { return fmt.Sprint((n+1<<20-1)>>20, "Mi") }

// Bytes returns a size with three digits and a decimal unit, as in "1.5MB".
func Bytes(n int64) string { return units.HumanSizeWithPrecision(float64(n), 3) }

// ShortImages names a pod's images without their registries.
func ShortImages(spec *corev1.PodSpec) string {
	var images []string
	for _, container := range spec.Containers {
		images = append(images, path.Base(container.Image))
	}
	return strings.Join(slices.Compact(images), ",")
}

// Pull says how far the pull of an image has come.
func Pull(pull api.Pull) string {
	if pull.Total == 0 {
		return "pulling " + pull.Name
	}
	return fmt.Sprintf("pulling %s of %s  %s", Bytes(pull.Done), Bytes(pull.Total), pull.Name)
}

// LastSeen returns an event's age, and how often it has repeated.
func LastSeen(e *corev1.Event) string {
	now := time.Now()
	if e.Count > 1 {
		return fmt.Sprintf("%s (x%d over %s)", specs.Age(e.LastTimestamp, now), e.Count, specs.Age(e.FirstTimestamp, now))
	}
	return specs.Age(e.LastTimestamp, now)
}

package claims

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"berth/rollout"
	"berth/specs"
)

// A backup has the objects of its start, and data from later. These checks fail it where a restore would start one
// release on the data of another. Holding releases back instead would let a slow reader stall the node.

var errNewRelease = errors.New("the data may not match the saved objects any more; run the backup again")

// templates has what each workload and bare pod is to run.
type templates map[specs.Key]corev1.PodTemplateSpec

// currentTemplates covers the whole node: a release that mounts no claim can still migrate a database that does.
func (c *Controller) currentTemplates() templates {
	all := templates{}
	for obj := range c.podsAndWorkloads {
		if parent, _, owned := specs.OwnerOf(obj); !owned || !parent.Kind.HasPodTemplate() {
			all[specs.KeyOf(obj)] = templateOf(obj)
		}
	}
	return all
}

// templateOf has only the containers of a pod. The rest changes when it is started, labelled or debugged.
func templateOf(obj specs.Object) corev1.PodTemplateSpec {
	if template, ok := specs.PodTemplateOf(obj); ok {
		return *template
	}
	spec, _, _ := specs.PodSpecOf(obj)
	return corev1.PodTemplateSpec{Spec: corev1.PodSpec{InitContainers: spec.InitContainers, Containers: spec.Containers}}
}

// checkNoReleaseSince is for the moment of a copy. What is released after that cannot reach the copy.
func (c *Controller) checkNoReleaseSince(saved templates) error {
	current := c.currentTemplates()
	for _, key := range slices.SortedFunc(maps.Keys(current), specs.Key.Compare) {
		if was, existed := saved[key]; !existed || !rollout.SameTemplate(was, current[key]) {
			const format = "%s %s/%s was released during the backup, so %w"
			return fmt.Errorf(format, key.Kind.Singular(), key.Namespace, key.Name, errNewRelease)
		}
	}
	return nil
}

// checkNoRollbackDue fails for a claim that still has the data of a release that is being rolled back.
// A restore would cancel that rollback.
func (c *Controller) checkNoRollbackDue(claim specs.Key) error {
	last, _ := c.releases.get(claim)
	if last.Revision == "" {
		return nil
	}
	pods, _ := c.store.List(specs.Pods, claim.Namespace)
	for _, writer := range rollout.WritersByClaim(c.store.Get, pods)[claim] {
		wanted := writer.Workload.Restore.From
		if _, kept := c.snapshotLeftBy(wanted, claim, last); kept && wanted != last.Revision {
			return fmt.Errorf("the data of the claim %s is about to be rolled back; try again after that", claim.Name)
		}
	}
	return nil
}

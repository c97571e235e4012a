package main

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/distribution/reference"
	corev1 "k8s.io/api/core/v1"

	"berth/agent/client"
	"berth/agent/pod"
	"berth/rollout"
	"berth/specs"
	"berth/specs/kruise"
)

// imageListTimeout keeps a containerd that hangs from holding up status.
const imageListTimeout = time.Second

// outdated is a workload, or a pod without one, whose containers run a digest that their image's tag no longer has.
// Each takes the new one when it happens to restart, so until they are all replaced, replicas differ.
type outdated struct {
	obj specs.Object
	// images has each tag with the old digest, and pods the names of the pods that run any of them.
	images, pods []string
}

// currentImages lists the node's images, or none if containerd cannot say so soon.
func (s *session) currentImages() []pod.Image {
	ctx, cancel := context.WithTimeout(s.ctx, imageListTimeout)
	defer cancel()
	images, _ := s.agent.Images(ctx)
	return images
}

// findOutdated takes the node's pods and workloads by kind. It makes no request.
func findOutdated(images []pod.Image, objects map[*specs.Kind][]specs.Object) (found []outdated) {
	digests := map[string]string{}
	for _, image := range images {
		digests[image.Name] = image.Digest
	}
	byOwner := map[specs.Key]outdated{}
	for _, obj := range objects[specs.Pods] {
		old := oldImages(obj.(*corev1.Pod), digests)
		if len(old) == 0 {
			continue
		}
		owner := topOwner(obj, objects)
		key := specs.KeyOf(owner)
		byOwner[key] = outdated{owner, append(byOwner[key].images, old...), append(byOwner[key].pods, obj.GetName())}
	}
	for _, key := range slices.SortedFunc(maps.Keys(byOwner), specs.Key.Compare) {
		o := byOwner[key]
		slices.Sort(o.images)
		slices.Sort(o.pods)
		found = append(found, outdated{o.obj, slices.Compact(o.images), o.pods})
	}
	return found
}

func oldImages(p *corev1.Pod, digests map[string]string) (old []string) {
	if p.DeletionTimestamp != nil || specs.IsTerminal(p) {
		return nil
	}
	for _, status := range specs.AllStatuses(p) {
		named, err := reference.ParseDockerRef(status.Image)
		if err != nil || status.State.Waiting != nil { // its next start takes the new one
			continue
		}
		_, digest, started := strings.Cut(status.ImageID, "@")
		if current, known := digests[named.String()]; started && known && digest != current {
			old = append(old, fmt.Sprintf("%s (%.19s)", status.Image, digest))
		}
	}
	return old
}

// topOwner follows an object's controllers as far as they exist, which is at most from a pod to a set to a Deployment.
func topOwner(obj specs.Object, objects map[*specs.Kind][]specs.Object) specs.Object {
	for range 2 {
		key, uid, _ := specs.OwnerOf(obj)
		i := slices.IndexFunc(objects[key.Kind], func(owner specs.Object) bool { return owner.GetUID() == uid })
		if i < 0 {
			break
		}
		obj = objects[key.Kind][i]
	}
	return obj
}

// problem says what is wrong and what to do, to follow the object's name.
func (o outdated) problem() string {
	what := "runs an older build of " + strings.Join(o.images, ", ")
	namespace := namespaceOption(o.obj)
	deletePod := "berth delete pod " + o.pods[0] + namespace
	w, isWorkload := specs.WorkloadOf(o.obj)
	if !isWorkload {
		return fmt.Sprintf("%s; replace it with '%s', then apply its manifest again", what, deletePod)
	}
	what += fmt.Sprintf(" in %d pod(s)", len(o.pods))
	if !restartReplacesPods(o.obj) {
		return fmt.Sprintf("%s; replace them one at a time, beginning with '%s'", what, deletePod)
	}
	command := "berth rollout restart " + shortRef(o.obj) + namespace
	if w.Paused != nil && *w.Paused {
		command = "berth rollout resume " + shortRef(o.obj) + namespace + " && " + command
	}
	return fmt.Sprintf("%s; roll them with '%s'", what, command)
}

// restartReplacesPods reports whether "rollout restart" gives every pod of a workload new containers.
// A CloneSet may hold some back by its partition, or all until they are deleted.
func restartReplacesPods(obj specs.Object) bool {
	set, ok := obj.(*kruise.CloneSet)
	if !ok {
		return rollout.HasRevisions(obj)
	}
	return set.Spec.UpdateStrategy.Type != kruise.OnDeleteType &&
		set.Status.ExpectedUpdatedReplicas >= *set.Spec.Replicas
}

// warnOfOutdatedPods follows an import or a pull, which has succeeded whatever happens here.
func (s *session) warnOfOutdatedPods(images []pod.Image) {
	objects := map[*specs.Kind][]specs.Object{}
	for _, kind := range specs.Kinds() {
		if !kind.IsWorkload() && kind != specs.Pods {
			continue
		}
		listed, err := s.agent.List(s.ctx, client.Query{Kind: kind})
		if err != nil {
			s.warn("cannot tell which pods run an older build: " + err.Error())
			return
		}
		objects[kind] = listed
	}
	for _, o := range findOutdated(images, objects) {
		s.warn(specs.Ref(o.obj) + " " + o.problem())
	}
}

package diagnose

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/distribution/reference"
	corev1 "k8s.io/api/core/v1"

	"berth/agent/client"
	"berth/agent/pod"
	"berth/cmd/berth/internal/human"
	"berth/cmd/berth/internal/workload"
	"berth/rollout"
	"berth/specs"
)

// imageListTimeout keeps a containerd that hangs from holding up status.
const imageListTimeout = time.Second

// Outdated is a workload, or a pod without one, whose containers run a digest that their image's tag no longer has.
// Each container takes the new digest when it happens to restart, so until all are replaced, replicas differ.
type Outdated struct {
	Object specs.Object
	// images has each tag with the old digest, and pods the names of the pods that run any of them.
	images, pods []string
}

// NodeImages lists the node's images, or none if containerd does not answer soon.
func NodeImages(ctx context.Context, agent *client.Client) []pod.Image {
	ctx, cancel := context.WithTimeout(ctx, imageListTimeout)
	defer cancel()
	images, _ := agent.Images(ctx)
	return images
}

// FindOutdated returns the roots of the trees whose pods run another build of one of the images, sorted by key.
func FindOutdated(images []pod.Image, trees []*workload.Tree) (found []Outdated) {
	digests := map[string]string{}
	for _, image := range images {
		digests[image.Name] = image.Digest
	}
	for _, tree := range trees {
		o := Outdated{Object: tree.Root}
		for _, p := range tree.Pods {
			if old := oldImages(p, digests); len(old) > 0 {
				o.images = append(o.images, old...)
				o.pods = append(o.pods, p.Name)
			}
		}
		if len(o.pods) > 0 {
			slices.Sort(o.pods)
			slices.Sort(o.images)
			o.images = slices.Compact(o.images)
			found = append(found, o)
		}
	}
	slices.SortFunc(found, func(a, b Outdated) int { return specs.KeyOf(a.Object).Compare(specs.KeyOf(b.Object)) })
	return found
}

func oldImages(p *corev1.Pod, digests map[string]string) (old []string) {
	if p.DeletionTimestamp != nil || specs.IsTerminal(p) || workload.BelongsToJob(p) { // a Job's pod ends by itself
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

// Message says what is wrong and what to do, to follow the object's name.
func (o Outdated) Message() string {
	what := "runs an older build of " + strings.Join(o.images, ", ")
	namespace := human.NamespaceFlag(o.Object)
	deletePod := "berth delete pod " + o.pods[0] + namespace
	if !specs.KindOf(o.Object).HasPodTemplate() {
		return fmt.Sprintf("%s; replace it with '%s', then apply its manifest again", what, deletePod)
	}
	what += fmt.Sprintf(" in %d pod(s)", len(o.pods))
	if !rollout.UpdatesEveryPod(o.Object) {
		return fmt.Sprintf("%s; replace them one at a time, beginning with '%s'", what, deletePod)
	}
	command := "berth rollout restart " + human.ShortRef(o.Object) + namespace
	if specs.IsPaused(o.Object) {
		command = "berth rollout resume " + human.ShortRef(o.Object) + namespace + " && " + command
	}
	return fmt.Sprintf("%s; roll them with '%s'", what, command)
}

package main

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/distribution/reference"
	"github.com/docker/go-units"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth/agent/api"
	"berth/agent/client"
	"berth/rollout"
	"berth/specs"
	"berth/specs/kruise"
)

// scene is a workload's pods at one moment. One without revisions, or a bare pod, has a single nameless release.
type scene struct {
	history []rollout.Release
	// pods are by the name of their release, and current are those of the latest.
	pods    map[string][]*corev1.Pod
	current []*corev1.Pod
	pulls   []api.Pull
	// outdated says that the latest release is not the one that the workload asks for, as it was last seen.
	outdated bool
}

func (s *session) sceneOf(ctx context.Context, obj specs.Object) (scene, error) {
	spec, _, _ := specs.PodSpecOf(obj)
	seen := scene{history: []rollout.Release{{Template: corev1.PodTemplateSpec{Spec: *spec}}}, pods: map[string][]*corev1.Pod{}}
	query := client.Named(specs.KeyOf(obj))
	w, isWorkload := specs.WorkloadOf(obj)
	if isWorkload {
		query = client.Query{Kind: specs.Pods, Namespace: obj.GetNamespace(), Labels: w.LabelSelector().String()}
	}
	pods, err := s.agent.List(ctx, query)
	if err != nil {
		return seen, err
	}
	if kind := rollout.HistoryKind(obj); kind != nil {
		kept, err := s.agent.List(ctx, client.Query{Kind: kind, Namespace: obj.GetNamespace()})
		if err != nil {
			return seen, err
		}
		seen.history = rollout.History(obj, kept)
	}
	for _, pod := range pods {
		if release, ok := releaseOf(pod.(*corev1.Pod), obj); ok {
			seen.pods[release] = append(seen.pods[release], pod.(*corev1.Pod))
		}
	}
	if n := len(seen.history); n > 0 {
		latest := seen.history[n-1]
		seen.current = seen.pods[latest.Name]
		seen.outdated = latest.Name != "" && !rollout.SameTemplate(latest.Template, *w.Template)
	}
	seen.pulls, _ = s.agent.Pulls(ctx) // an earlier agent cannot say
	seen.pulls = slices.DeleteFunc(seen.pulls, func(pull api.Pull) bool { return !usesImage(spec, pull.Name) })
	return seen, nil
}

// releaseOf names the release of obj that a pod would belong to.
func releaseOf(pod *corev1.Pod, obj specs.Object) (string, bool) {
	switch owner, _, owned := specs.OwnerOf(pod); specs.KindOf(obj) {
	case specs.Pods:
		return "", true
	case specs.Deployments:
		return owner.Name, owned && owner.Kind == specs.ReplicaSets
	case specs.CloneSets:
		return pod.Labels[kruise.RevisionLabel], metav1.IsControlledBy(pod, obj)
	}
	return "", metav1.IsControlledBy(pod, obj)
}

func usesImage(spec *corev1.PodSpec, fullName string) bool {
	for container := range specs.AllContainers(spec) {
		if named, err := reference.ParseDockerRef(container.Image); err == nil && named.String() == fullName {
			return true
		}
	}
	return false
}

// shortImages names a pod's images without their registries.
func shortImages(spec *corev1.PodSpec) string {
	var images []string
	for _, container := range spec.Containers {
		images = append(images, path.Base(container.Image))
	}
	return strings.Join(slices.Compact(images), ",")
}

// draw shows the rollout on the screen, if there is one. message is its progress, or empty once the wait is over.
func (w *waiter) draw(message string) {
	if w.screen == nil {
		return
	}
	width, _ := w.screen.size()
	title := []span{{bold, specs.Ref(w.obj)}}
	if _, step, ok := strings.Cut(message, " rollout to finish: "); ok {
		message = step
	}
	if message != "" {
		title = append(title, span{plain, "  " + message})
	}
	lines := append([][]span{title}, w.scene.lines(width)...)
	if a := w.ailment; a != nil && message != "" {
		lines = append(lines, []span{{yellow, "  " + a.summary()}})
	}
	w.screen.draw(lines)
}

// lines has a row for the latest release and for each that has pods, and then one for each pull. What
// matters least is on the right.
func (seen scene) lines(width int) [][]span {
	const barWidth = 12
	titles := []string{"  REVISION", "  READY", "  STARTING", "  STOPPING"}
	if width < 40 {
		titles = []string{"REV", " READY", " START", " STOP"}
	}
	withBar := width >= 70
	header := strings.Join(titles, "") + "  "
	if withBar {
		header += fmt.Sprintf("%-*s  ", barWidth, "PODS")
	}
	lines := [][]span{{{faint, header + "IMAGES"}}}
	most := barWidth
	for _, pods := range seen.pods {
		most = max(most, len(pods))
	}
	for i, release := range slices.Backward(seen.history) {
		if len(seen.pods[release.Name]) == 0 && i < len(seen.history)-1 {
			continue
		}
		revision := "-"
		if release.Revision > 0 {
			revision = strconv.FormatInt(release.Revision, 10)
		}
		row, bar, left := []span{{plain, fmt.Sprintf("%*s", len(titles[0]), revision)}}, []span{{plain, "  "}}, barWidth
		for state, n := range countPods(seen.pods[release.Name]) {
			look := []span{{green, "#"}, {yellow, "+"}, {faint, "-"}}[state]
			marks := min((n*barWidth+most-1)/most, left)
			row = append(row, span{look.colour, fmt.Sprintf("%*d", len(titles[state+1]), n)})
			bar, left = append(bar, span{look.colour, strings.Repeat(look.text, marks)}), left-marks
		}
		if withBar {
			row = append(append(row, bar...), span{plain, strings.Repeat(" ", left)})
		}
		lines = append(lines, append(row, span{plain, "  " + shortImages(&release.Template.Spec)}))
	}
	for _, pull := range seen.pulls {
		lines = append(lines, []span{{yellow, "  " + pullProgress(pull)}})
	}
	return lines
}

// countPods returns how many are ready, starting and stopping.
func countPods(pods []*corev1.Pod) (counts [3]int) {
	for _, pod := range pods {
		switch {
		case pod.DeletionTimestamp != nil:
			counts[2]++
		case specs.IsReady(pod):
			counts[0]++
		case !specs.IsTerminal(pod):
			counts[1]++
		}
	}
	return counts
}

func pullProgress(pull api.Pull) string {
	if pull.Total == 0 {
		return "pulling " + pull.Name
	}
	return fmt.Sprintf("pulling %s of %s  %s", byteSize(pull.Done), byteSize(pull.Total), pull.Name)
}

func byteSize(n int64) string { return units.HumanSizeWithPrecision(float64(n), 3) }

package rollout

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth/specs"
)

// splitOrdinal takes a name such as "db-0" apart.
func splitOrdinal(name string) (prefix string, ordinal int64, ok bool) {
	dash := strings.LastIndexByte(name, '-')
	digits := name[dash+1:]
	ordinal, err := strconv.ParseInt(digits, 10, 64)
	return name[:max(dash, 0)], ordinal, err == nil && dash > 0 && digits == strconv.FormatInt(ordinal, 10)
}

func (p *statefulPass) ordinalOf(podName string) (int64, bool) {
	prefix, ordinal, ok := splitOrdinal(podName)
	return ordinal, ok && prefix == p.set.Name
}

func (p *statefulPass) podName(ordinal int64) string {
	return p.set.Name + "-" + strconv.FormatInt(ordinal, 10)
}

func revisionOfPod(pod *corev1.Pod) string { return pod.Labels[appsv1.ControllerRevisionHashLabelKey] }

// statefulSetsAwaiting lists the StatefulSet that has a pod of some name, or would have if it were free.
func statefulSetsAwaiting(view View, namespace, podName string) []specs.Key {
	setName, _, ok := splitOrdinal(podName)
	key := specs.StatefulSets.Key(namespace, setName)
	if _, exists := view.Get(key); !ok || !exists {
		return nil
	}
	return []specs.Key{key}
}

// identityOf is the name under which a pod was made. Recovery may have given it another.
func identityOf(pod *corev1.Pod) string {
	return cmp.Or(pod.Labels[appsv1.StatefulSetPodNameLabel], pod.Name)
}

// findPods claims the pods that have one of the set's names, and sorts them by ordinal.
func (p *statefulPass) findPods() {
	isMember := func(obj specs.Object) bool {
		_, ok := p.ordinalOf(obj.GetName())
		return ok
	}
	p.pods = map[int64]Pod{}
	for _, pod := range podsIn(p.claim(p.view, p.set, specs.Pods, isMember)) {
		n, _ := p.ordinalOf(pod.Name)
		p.pods[n] = p.repairIdentity(pod, n)
	}
	p.surplus = slices.DeleteFunc(slices.Sorted(maps.Keys(p.pods)), p.isWanted)
}

// findRecoveredPods deals with the ownerless pods that were rebuilt from their containers. One that was renamed
// cannot be adopted, so it is deleted to make way for a pod with the right name.
func (p *statefulPass) findRecoveredPods() {
	p.renamed = map[int64]Pod{}
	for _, pod := range podsIn(p.view.Ownerless(specs.Pods, p.set.Namespace)) {
		n, ours := p.ordinalOf(identityOf(pod.Pod))
		switch {
		case !ours || !pod.Recovered:
		case pod.Name == p.podName(n):
			p.marks.RetainsClaims = true
		default:
			p.renamed[n] = pod
			_, hasSuccessor := p.pods[n]
			_, nameIsTaken := p.view.Get(specs.Pods.Key(pod.Namespace, p.podName(n)))
			if hasSuccessor || !nameIsTaken {
				p.removePod(pod)
			}
		}
	}
	awaitsFolder := p.marks.Followed && p.marks.AwaitsFolder
	if len(p.surplus) == 0 && !awaitsFolder {
		p.marks.RetainsClaims = false
	}
}

func (p *statefulPass) withIdentity(labels map[string]string, ordinal int64) map[string]string {
	labels = cloneForEdit(labels)
	labels[appsv1.StatefulSetPodNameLabel] = p.podName(ordinal)
	labels[appsv1.PodIndexLabel] = strconv.FormatInt(ordinal, 10)
	return labels
}

// repairIdentity gives a pod that was adopted or edited the labels with its name and ordinal.
func (p *statefulPass) repairIdentity(pod Pod, ordinal int64) Pod {
	if specs.HasOrdinal(pod.Pod) || pod.DeletionTimestamp != nil {
		return pod
	}
	pod.Pod = pod.DeepCopy()
	pod.Labels = p.withIdentity(pod.Labels, ordinal)
	p.add(Update, specs.Record{Object: pod.Pod, Marks: pod.Marks}, Event{})
	return pod
}

// createPod creates an ordinal's claims and its pod, unless something is in the way.
func (p *statefulPass) createPod(ordinal int64) {
	name := p.podName(ordinal)
	if obstacle := p.obstacleTo(ordinal); obstacle != "" {
		p.obstacle = cmp.Or(p.obstacle, fmt.Sprintf("create Pod %s in StatefulSet %s failed error: %s",
			name, p.set.Name, obstacle))
		return
	}
	p.room--
	p.setClaimOwners(ordinal)
	for i := range p.set.Spec.VolumeClaimTemplates {
		p.createClaim(i, ordinal)
	}

	revision := p.revisionFor(ordinal)
	template := specs.TemplateOf(revision)
	volumes := specs.ClaimVolumes(p.set, name)
	template.Spec.Volumes = append(volumes, slices.DeleteFunc(template.Spec.Volumes, func(own corev1.Volume) bool {
		return slices.ContainsFunc(volumes, func(v corev1.Volume) bool { return v.Name == own.Name })
	})...)
	pod := newPod(p.set, template)
	pod.Name, pod.Spec.Hostname, pod.Spec.Subdomain = name, name, p.set.Spec.ServiceName
	pod.Labels = p.withIdentity(pod.Labels, ordinal)
	pod.Labels[appsv1.ControllerRevisionHashLabelKey] = revision.Name
	p.add(Create, specs.Record{Object: pod}, p.podEvent("SuccessfulCreate", "create", pod))
}

// obstacleTo says why an ordinal cannot have a pod yet, if it cannot. The set is woken when that may have changed.
func (p *statefulPass) obstacleTo(ordinal int64) string {
	name := p.podName(ordinal)
	if _, taken := p.view.Get(specs.Pods.Key(p.set.Namespace, name)); taken {
		return fmt.Sprintf("pods %q already exists", name)
	}
	if twin, exists := p.renamed[ordinal]; exists {
		return fmt.Sprintf("pod %s has its ordinal, and is stopping", twin.Name)
	}
	for _, claim := range p.claimsOf(ordinal) {
		if claim.Object.GetDeletionTimestamp() != nil || hasLostOwner(p.view, claim.Object) {
			return fmt.Sprintf("pvc %s is being deleted", claim.Object.GetName())
		}
	}
	if p.room == 0 {
		p.recheckAt(p.now.Elapsed + nodeFullRetry)
		return nodeFull
	}
	return ""
}

// obstacleEvent goes with a change of the status, so that a set which waits does not repeat it at every pass.
func (p *statefulPass) obstacleEvent() Event {
	if p.obstacle == "" {
		return Event{}
	}
	return Event{Warning: true, Reason: "FailedCreate", Message: p.obstacle}
}

func (p *statefulPass) podEvent(reason, verb string, pod metav1.Object) Event {
	message := fmt.Sprintf("%s Pod %s in StatefulSet %s successful", verb, pod.GetName(), p.set.Name)
	return Event{Reason: reason, Message: message}
}

func (p *statefulPass) removePod(pod Pod) {
	p.removePodWith(pod, p.podEvent("SuccessfulDelete", "delete", pod))
}

func (p *statefulPass) replaceEndedPod(pod Pod) {
	set := p.set.Namespace + "/" + p.set.Name
	event := Event{
		Reason:  "RecreatingTerminatedPod",
		Message: fmt.Sprintf("StatefulSet %s is recreating terminated Pod %s", set, pod.Name),
	}
	if pod.Status.Phase == corev1.PodFailed {
		event = Event{
			Warning: true,
			Reason:  "RecreatingFailedPod",
			Message: fmt.Sprintf("StatefulSet %s is recreating failed Pod %s", set, pod.Name),
		}
	}
	p.removePodWith(pod, event)
}

func (p *statefulPass) removePodWith(pod Pod, event Event) {
	if pod.DeletionTimestamp == nil {
		p.deletePodWith(pod, event, p.now)
	}
}

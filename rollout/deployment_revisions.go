package rollout

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"berth/specs"
)

const (
	historyAnnotation = "deployment.kubernetes.io/revision-history"
	maxHistoryLength  = 2000
)

func (p *deploymentPass) createNewSet(size int64) error {
	name, hash := p.freeName()
	s := p.makeSet(name, hash, p.d.Spec.Template, size)
	var err error = specs.ValidateMetadata(s.ReplicaSet).ToAggregate()
	// A set that its own Deployment would release at once would be made again without end.
	if err == nil && specs.SelectsOn(p.d.Spec.Selector, hashLabel) {
		err = fmt.Errorf("the selector must not test the label %s, which tells revisions apart", hashLabel)
	}
	if err != nil {
		//nolint:staticcheck // Kubernetes' message
		return fmt.Errorf("Failed to create new replica set %q: %w", name, err)
	}
	p.sets = append(p.sets, s)
	p.newSet = s
	p.setProgress(progressCreated, fmt.Sprintf("Created new replica set %q", name))
	p.refreshNewSet()
	return nil
}

func (p *deploymentPass) makeSet(name, hash string, template corev1.PodTemplateSpec, size int64) *set {
	s := &set{ReplicaSet: specs.ReplicaSets.New().(*appsv1.ReplicaSet)}
	s.Spec = appsv1.ReplicaSetSpec{Selector: p.d.Spec.Selector.DeepCopy(), Template: *template.DeepCopy()}
	s.Spec.Selector.MatchLabels = cloneForEdit(s.Spec.Selector.MatchLabels)
	s.Spec.Selector.MatchLabels[hashLabel] = hash
	s.Spec.Template.Labels = cloneForEdit(s.Spec.Template.Labels)
	s.Spec.Template.Labels[hashLabel] = hash
	s.ObjectMeta = metav1.ObjectMeta{
		Name: name, Namespace: p.d.Namespace, Generation: 1, OwnerReferences: controlledBy(p.d),
		Labels: maps.Clone(s.Spec.Template.Labels), Annotations: map[string]string{},
	}
	p.setReplicas(s, size)
	return s
}

func (p *deploymentPass) setName(hash string) string {
	return p.d.Name[:min(len(p.d.Name), validation.DNS1123SubdomainMaxLength-1-len(hash))] + "-" + hash
}

// freeName names the new set, counting a collision for each name that another set has.
func (p *deploymentPass) freeName() (name, hash string) {
	for {
		collisions := *cmp.Or(p.d.Status.CollisionCount, new(int32(0)))
		hash = specs.TemplateHash(&p.d.Spec.Template, collisions)
		name = p.setName(hash)
		if _, taken := p.view.Get(specs.Key{Kind: specs.ReplicaSets, Namespace: p.d.Namespace, Name: name}); !taken {
			return name, hash
		}
		p.d.Status.CollisionCount = new(collisions + 1)
	}
}

// refreshNewSet gives the new set the latest revision, and the Deployment's annotations and minReadySeconds. Going back
// to a template thus reuses and renumbers its set.
func (p *deploymentPass) refreshNewSet() {
	s := p.newSet
	if s == nil {
		return
	}
	next := int64(1)
	for _, old := range p.oldSets() {
		next = max(next, Revision(old)+1)
	}
	if had := Revision(s); had < next {
		if had > 0 {
			s.Annotations[historyAnnotation] = appendRevision(s.Annotations[historyAnnotation], had)
		}
		s.Annotations[specs.RevisionAnnotation] = strconv.FormatInt(next, 10)
	}
	s.Spec.MinReadySeconds = p.d.Spec.MinReadySeconds
	copyAnnotations(s.Annotations, p.d.Annotations)
	metav1.SetMetaDataAnnotation(&p.d.ObjectMeta, specs.RevisionAnnotation, s.Annotations[specs.RevisionAnnotation])
	if p.condition(appsv1.DeploymentProgressing) == nil {
		p.setProgress(progressFound, fmt.Sprintf("Found new replica set %q", s.Name))
	}
}

func appendRevision(history string, revision int64) string {
	history = strings.TrimPrefix(history+","+strconv.FormatInt(revision, 10), ",")
	for len(history) > maxHistoryLength {
		_, history, _ = strings.Cut(history, ",")
	}
	return history
}

func (p *deploymentPass) trimHistoryIfComplete() {
	if p.isComplete(p.found) {
		p.trimHistory()
	}
}

// trimHistory removes the lowest revisions beyond the limit. A set that still has pods is skipped, and no
// other is removed in its place.
func (p *deploymentPass) trimHistory() {
	limit := *p.d.Spec.RevisionHistoryLimit
	old := slices.DeleteFunc(p.oldSets(), func(s *set) bool { return s.DeletionTimestamp != nil })
	if limit == math.MaxInt32 || len(old) <= int(limit) {
		return
	}
	slices.SortStableFunc(old, func(a, b *set) int { return cmp.Compare(Revision(a), Revision(b)) })
	for _, s := range old[:len(old)-int(limit)] {
		isEmpty := *s.found.Spec.Replicas == 0 && s.Status.Replicas == 0
		s.remove = isEmpty && s.Status.ObservedGeneration >= s.found.Generation
	}
}

func deploymentReleaseOf(pod *corev1.Pod, _ specs.Object) (string, bool) {
	owner, _, owned := specs.OwnerOf(pod)
	return owner.Name, owned && owner.Kind == specs.ReplicaSets
}

package rollout

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth/specs"
)

// As in Kubernetes, a retention policy of Delete gives a claim an owner, and the claim is deleted when that has gone.
// It answers a request to scale or to delete the set, and nothing else: see retainClaims, RetainClaim and
// ReleaseClaims.

// retainClaims suspends whenScaled until the set has no surplus pod. If the manifest folder has the set, that is asked
// only once the folder has seen it, because its file may have fewer replicas.
func retainClaims(marks *specs.Marks) {
	marks.RetainsClaims = true
	marks.AwaitsFolder = marks.Followed
}

// claimsOf returns those of an ordinal's claims that exist.
func (p *statefulPass) claimsOf(ordinal int64) (claims []specs.Record) {
	for _, volume := range specs.ClaimVolumes(p.set, p.podName(ordinal)) {
		if claim, ok := p.view.Get(specs.Claims.Key(p.set.Namespace, volume.PersistentVolumeClaim.ClaimName)); ok {
			claims = append(claims, claim)
		}
	}
	return claims
}

// claimOwners returns the owner references that the retention policy gives an ordinal's claims.
func (p *statefulPass) claimOwners(ordinal int64) []metav1.OwnerReference {
	const remove = appsv1.DeletePersistentVolumeClaimRetentionPolicyType
	switch policy := p.set.Spec.PersistentVolumeClaimRetentionPolicy; {
	case policy.WhenScaled == remove && !p.isWanted(ordinal) && !p.marks.RetainsClaims:
		return controlledBy(p.pods[ordinal].Pod)
	case policy.WhenDeleted == remove:
		return controlledBy(p.set)
	}
	return nil
}

// setClaimOwners applies the retention policy to an ordinal's claims. It leaves those of another owner alone.
func (p *statefulPass) setClaimOwners(ordinal int64) {
	wanted := p.claimOwners(ordinal)
	pod, hasPod := p.pods[ordinal]
	isForeign := func(ref metav1.OwnerReference) bool { return ref.UID != p.set.UID && (!hasPod || ref.UID != pod.UID) }
	sameOwner := func(a, b metav1.OwnerReference) bool { return a.UID == b.UID }
	for _, claim := range p.claimsOf(ordinal) {
		owners := claim.Object.GetOwnerReferences()
		if slices.EqualFunc(owners, wanted, sameOwner) || slices.ContainsFunc(owners, isForeign) {
			continue
		}
		claim.Object = specs.Copy(claim.Object)
		claim.Object.SetOwnerReferences(slices.Clone(wanted))
		p.add(Update, claim, Event{})
	}
}

// releaseRetainedClaims takes back the owner references of a request that has been withdrawn: a scale-down, or a policy
// of Delete. Kubernetes does so only when it gets to an ordinal, which a pod that is not ready can put off for ever.
func (p *statefulPass) releaseRetainedClaims() {
	updated := map[specs.Key]bool{}
	for _, step := range p.Steps {
		updated[specs.KeyOf(step.Record.Object)] = true
	}
	release := func(owner specs.Object) {
		for _, claim := range p.view.Owned(owner.GetUID()) {
			if key := specs.KeyOf(claim.Object); key.Kind == specs.Claims && !updated[key] && isClaimOf(p.set, claim.Object) {
				p.add(Update, withoutOwner(claim, owner.GetUID()), Event{})
			}
		}
	}
	const retain = appsv1.RetainPersistentVolumeClaimRetentionPolicyType
	policy := p.set.Spec.PersistentVolumeClaimRetentionPolicy
	if policy.WhenDeleted == retain {
		release(p.set)
	}
	for _, n := range slices.Sorted(maps.Keys(p.pods)) {
		if pod := p.pods[n]; policy.WhenScaled == retain || p.isWanted(n) && pod.DeletionTimestamp == nil {
			release(pod.Pod)
		}
	}
}

// createClaim creates an ordinal's claim from one of the templates, unless it exists.
func (p *statefulPass) createClaim(template int, ordinal int64) {
	podName := p.podName(ordinal)
	claim := specs.ClaimFromTemplate(p.set, template, podName)
	if _, exists := p.view.Get(specs.KeyOf(claim)); exists {
		return
	}
	claim.OwnerReferences = p.claimOwners(ordinal)
	message := fmt.Sprintf("create Claim %s Pod %s in StatefulSet %s success", claim.Name, podName, p.set.Name)
	p.add(Create, specs.Record{Object: claim}, Event{Reason: "SuccessfulCreate", Message: message})
}

// createMissingClaims is for the pods that have outlived their claims' records, as when the store was lost. It waits
// for no lower pod, which may not turn ready until this one can start.
func (p *statefulPass) createMissingClaims() {
	for _, n := range slices.Sorted(maps.Keys(p.pods)) {
		pod := p.pods[n]
		if !isActive(pod.Pod) {
			continue
		}
		used := specs.ClaimsOf(pod.Pod)
		for i, volume := range specs.ClaimVolumes(p.set, pod.Name) {
			key := specs.Claims.Key(pod.Namespace, volume.PersistentVolumeClaim.ClaimName)
			if _, exists := p.view.Get(key); !exists && slices.Contains(used, key) {
				p.createClaim(i, n)
			}
		}
	}
}

// isClaimOf reports whether a claim is named as one from a StatefulSet's templates is.
func isClaimOf(set, claim specs.Object) bool {
	prefix, _, ok := splitOrdinal(claim.GetName())
	return ok && strings.HasSuffix(prefix, "-"+set.GetName())
}

// statefulSetsOfClaim lists the StatefulSets that a claim may be from.
func statefulSetsOfClaim(view View, claim specs.Object) (keys []specs.Key) {
	for _, record := range view.List(specs.StatefulSets, claim.GetNamespace()) {
		if isClaimOf(record.Object, claim) {
			keys = append(keys, specs.KeyOf(record.Object))
		}
	}
	return keys
}

// RetainClaim plans to keep a claim whose record is older than its data from a retention policy that is under way.
func RetainClaim(view View, claim specs.Record) (steps []Step) {
	if _, owner, owned := specs.OwnerOf(claim.Object); owned {
		steps = append(steps, Step{Verb: Update, Record: withoutOwner(claim, owner)})
	}
	for _, key := range statefulSetsOfClaim(view, claim.Object) {
		set, _ := view.Get(key)
		set.Object = specs.Copy(set.Object)
		retainClaims(&set.Marks)
		steps = append(steps, Step{Verb: Update, Record: set})
	}
	return steps
}

// ReleaseClaims plans to keep the claims that would be deleted with an object, or with what it owns.
func ReleaseClaims(view View, owner specs.Object) (steps []Step) {
	seen := map[specs.Key]bool{} // users' owner references may form a cycle
	for owners := []specs.Object{owner}; len(owners) > 0; owners = owners[1:] {
		uid := owners[0].GetUID()
		for _, dependent := range view.Owned(uid) {
			switch key := specs.KeyOf(dependent.Object); {
			case key.Kind == specs.Claims:
				steps = append(steps, Step{Verb: Update, Record: withoutOwner(dependent, uid)})
			case !seen[key]:
				seen[key] = true
				owners = append(owners, dependent.Object)
			}
		}
	}
	return steps
}

// Package admission is the step between a write and the store. Whether the API, the manifest folder or a controller
// writes an object, the object gets the same defaults, validation and limits, in the transaction of the write.
//
// Only what records a fact skips it: status, events, endpoints, and what recovery finds running.
package admission

import (
	"errors"
	"fmt"
	"net/netip"
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"berth/agent/internal/expired"
	"berth/agent/internal/fieldmanager"
	"berth/rollout"
	"berth/specs"
	"berth/store"
)

// Admitter admits writes by the node's settings.
type Admitter struct {
	Store   *store.Store
	MaxPods int
	// MaxStoreBytes bounds the size of all objects together, unless it is 0.
	MaxStoreBytes int64
	ServiceRange  netip.Prefix
	// RuntimeClasses are the names that a pod's runtimeClassName may have without a warning.
	RuntimeClasses []string
	Node           specs.Node
	// AddsEphemeralContainers is for the one subresource that may.
	AddsEphemeralContainers bool
}

// Result is what Write did.
type Result struct {
	Object specs.Object
	// Verb is rollout.Create, rollout.Update, or 0 if the stored object was the same.
	Verb     rollout.Verb
	Warnings []string
}

// Write creates a user's object, or replaces the one of its name. It takes over next.
// If it fails, it has written nothing.
func (a Admitter) Write(tx *store.Tx, next specs.Object) (Result, error) {
	key := specs.KeyOf(next)
	record, exists := tx.Get(key)
	old := record.Object
	if exists {
		if err := CheckPreconditions(old, string(next.GetUID()), next.GetResourceVersion()); err != nil {
			return Result{}, err
		}
	}
	warnings, errs := a.validate(tx, next, old)
	if len(errs) > 0 {
		return Result{}, apierrors.NewInvalid(key.Kind.GroupKind(), key.Name, errs)
	}
	next = specs.Convert(next, key.Kind.Version)
	warnings = slices.Concat(warnings, admitOwners(tx, next, old), a.unknownRuntimeClass(next), a.unselectedNode(next))
	warnings = append(warnings, admitEndpoints(tx, next)...)
	if exists {
		fieldmanager.KeepTimes(next, old)
	}
	if exists && specs.Equal(next, old) {
		rollout.Perform(tx, rollout.FollowConfig(tx, key))
		return Result{Object: next, Warnings: warnings}, nil
	}
	growth := int64(specs.Size(next)-specs.Size(old)) + podsSize(next) - podsSize(old)
	if err := a.newQuota(tx, byUser, 1).charge(next, old, growth); err != nil {
		return Result{}, apierrors.NewForbidden(key.Kind.GroupResource(), key.Name, err)
	}
	if !isScaleDown(next, old) {
		if err := a.Store.CheckRoom(); err != nil {
			return Result{}, err
		}
	}

	verb := rollout.Create
	if exists {
		verb = rollout.Update
	}
	if exists && lastApplied(next) != lastApplied(old) { // kubectl has applied it
		record.Held, record.Followed = false, false
	}
	record.Object = next
	perform(tx, rollout.Step{Verb: verb, Record: record})
	warnings = append(warnings, noAPIWarnings(tx, next, old)...)
	return Result{Object: next, Verb: verb, Warnings: warnings}, nil
}

// validate gives next its defaults and the fields that the agent sets, and checks it. old is nil for a new object.
func (a Admitter) validate(tx *store.Tx, next, old specs.Object) (warnings []string, errs field.ErrorList) {
	rollout.StampConfig(tx, next, old)
	if service, ok := next.(*corev1.Service); ok {
		oldService, _ := old.(*corev1.Service)
		warnings, errs = a.assignAddresses(tx, service, oldService)
	}
	if !a.AddsEphemeralContainers {
		errs = append(errs, specs.KeepsEphemeralContainers(next, old)...)
	}
	specErrs, specWarnings := specs.Admit(next, old, a.MaxPods)
	return append(warnings, specWarnings...), slices.Concat(errs, specErrs, rollout.CheckUpdate(tx, next, old))
}

// perform writes an admitted step to the store, with all that follows from it.
func perform(tx *store.Tx, step rollout.Step) {
	key := specs.KeyOf(step.Record.Object)
	if step.Verb == rollout.Create {
		rollout.Perform(tx, rollout.EnsureNamespace(tx, key.Namespace))
		step.Record.Uninspected = key.Kind == specs.Claims || key.Kind == specs.Volumes
		if pod, isPod := step.Record.Object.(*corev1.Pod); isPod {
			pod.Spec.ImagePullSecrets = specs.WithAccountPullSecrets(pod, tx.Get).Spec.ImagePullSecrets
		}
	}
	rollout.Perform(tx, []rollout.Step{step})
	if step.Expired {
		expired.Add(tx, step.Record)
	}
	if step.Verb != rollout.Remove {
		rollout.Perform(tx, rollout.FollowConfig(tx, key))
	}
}

func lastApplied(obj specs.Object) string { return obj.GetAnnotations()[specs.LastAppliedAnnotation] }

func isScaleDown(next, old specs.Object) bool {
	return old != nil && specs.PodCountsOf(next).Desired < specs.PodCountsOf(old).Desired
}

func (a Admitter) unknownRuntimeClass(obj specs.Object) []string {
	spec, _, ok := specs.PodSpecOf(obj)
	if !ok || spec.RuntimeClassName == nil {
		return nil
	}
	class := *spec.RuntimeClassName
	if class == "" || slices.Contains(a.RuntimeClasses, class) {
		return nil
	}
	return []string{fmt.Sprintf("its pods will wait until the agent is started with --runtime-class %s=RUNTIME", class)}
}

func (a Admitter) unselectedNode(obj specs.Object) []string {
	if mismatch := a.Node.Mismatch(obj); mismatch != "" {
		return []string{"it runs no pod, because " + mismatch}
	}
	return nil
}

// CheckPreconditions fails if a UID or a resourceVersion is given and is not the stored object's.
func CheckPreconditions(stored specs.Object, uid, version string) error {
	var cause error
	switch {
	case uid != "" && uid != string(stored.GetUID()):
		cause = fmt.Errorf("its UID is %s, not %s: it was deleted and created again", stored.GetUID(), uid)
	case version != "" && version != stored.GetResourceVersion():
		cause = errors.New("the object has been modified; " +
			"please apply your changes to the latest version and try again")
	default:
		return nil
	}
	return apierrors.NewConflict(specs.KindOf(stored).GroupResource(), stored.GetName(), cause)
}

// admitOwners removes the owner references that a user may not write. Node-wide objects have no owner. A claim has
// only the one that its StatefulSet gave it, so that no manifest can tie its data to another object's life.
// old is nil for a new object.
func admitOwners(tx *store.Tx, next, old specs.Object) (warnings []string) {
	const notAllowed = "the reference to its owner, %s %q, is dropped: it goes only when it is deleted itself"
	if kind := specs.KindOf(next); kind != specs.Claims && !kind.NodeWide {
		return dropMissingOwners(tx, next)
	}
	kept := slices.DeleteFunc(next.GetOwnerReferences(), func(ref metav1.OwnerReference) bool {
		isSame := func(stored metav1.OwnerReference) bool { return reflect.DeepEqual(stored, ref) }
		if old != nil && slices.ContainsFunc(old.GetOwnerReferences(), isSame) {
			return false
		}
		warnings = append(warnings, fmt.Sprintf(notAllowed, ref.Kind, ref.Name))
		return true
	})
	next.SetOwnerReferences(kept)
	return warnings
}

// dropMissingOwners removes the references to owners that this node does not have, as in a manifest taken from a
// cluster. Kubernetes would accept such an object and delete it at once.
func dropMissingOwners(tx *store.Tx, obj specs.Object) (warnings []string) {
	const missing = "its owner, %s %q with UID %s, is not on this node; the reference is dropped"
	kept := slices.DeleteFunc(obj.GetOwnerReferences(), func(ref metav1.OwnerReference) bool {
		kind, _ := specs.KindFor(ref.APIVersion, ref.Kind)
		owner, ok := tx.Get(specs.Key{Kind: kind, Namespace: obj.GetNamespace(), Name: ref.Name})
		if ok && owner.Object.GetUID() == ref.UID && ref.UID != obj.GetUID() {
			return false
		}
		warnings = append(warnings, fmt.Sprintf(missing, ref.Kind, ref.Name, ref.UID))
		return true
	})
	obj.SetOwnerReferences(kept)
	return warnings
}

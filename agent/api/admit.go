package api

import (
	"errors"
	"fmt"
	"net/http"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"berth/rollout"
	"berth/specs"
	"berth/store"
)

// Outcome is what a write did to an object, in the words that apply prints.
type Outcome string

// The outcomes.
const (
	Created    Outcome = "created"
	Configured Outcome = "configured"
	Unchanged  Outcome = "unchanged"
)

// written is the result of admit.
type written struct {
	object   specs.Object
	outcome  Outcome
	warnings []string
}

// admit is the one way by which a user's object gets into the store. It
// creates the object, or replaces the one of its name.
func (s *server) admit(tx *store.Tx, next specs.Object) (written, error) {
	key := specs.KeyOf(next)
	record, exists := tx.Get(key)
	old := record.Object
	if exists {
		if err := checkPreconditions(record.Object, string(next.GetUID()), next.GetResourceVersion()); err != nil {
			return written{}, err
		}
	}
	rollout.StampConfig(tx, next, record.Object)
	var errs field.ErrorList
	var warnings []string
	service, isService := next.(*corev1.Service)
	if old, _ := old.(*corev1.Service); isService {
		warnings, errs = rollout.AssignAddresses(tx, service, old, s.ServiceRange)
	}
	faults, remarks := specs.Admit(next, record.Object, s.MaxPods)
	errs = slices.Concat(errs, faults, rollout.CheckUpdate(tx, next, record.Object))
	if len(errs) > 0 {
		return written{}, invalid(key, errs)
	}
	warnings = append(warnings, remarks...)
	next = specs.Convert(next, key.Kind.Version)
	w := written{next, Configured, slices.Concat(warnings, dropMissingOwners(tx, next), s.unknownRuntimeClass(next))}
	switch {
	case !exists && rollout.IsClosing(tx, key.Namespace):
		return written{}, apierrors.NewForbidden(key.Kind.GroupResource(), key.Name,
			fmt.Errorf("unable to create new content in namespace %s because it is being terminated", key.Namespace))
	case !exists && key.Kind == specs.Pods && rollout.RoomFor(tx, 1, s.MaxPods) == 0:
		return written{}, apierrors.NewForbidden(key.Kind.GroupResource(), key.Name,
			fmt.Errorf("this node runs at most %d pods (the agent's --max-pods)", s.MaxPods))
	case !exists:
		w.outcome = Created
		rollout.Perform(tx, rollout.EnsureNamespace(tx, key.Namespace))
		tx.Create(specs.Record{Object: next, Marks: specs.Marks{Uninspected: key.Kind == specs.Claims || key.Kind == specs.Volumes}})
	case specs.Equal(next, record.Object):
		w.outcome = Unchanged
	default:
		if next.GetAnnotations()[specs.LastAppliedAnnotation] != record.Object.GetAnnotations()[specs.LastAppliedAnnotation] { // kubectl has applied it
			record.Held, record.Followed = false, false
		}
		record.Object = next
		tx.Put(record)
	}
	if w.outcome != Unchanged && !shrinks(next, old) {
		if err := s.Store.CheckRoom(); err != nil {
			return written{}, err
		}
	}
	rollout.Perform(tx, rollout.FollowConfig(tx, key))
	return w, nil
}

func shrinks(next, old specs.Object) bool {
	return old != nil && specs.PodCountsOf(next).Desired < specs.PodCountsOf(old).Desired
}

func (s *server) unknownRuntimeClass(obj specs.Object) []string {
	spec, _, ok := specs.PodSpecOf(obj)
	if !ok || spec.RuntimeClassName == nil || *spec.RuntimeClassName == "" || slices.Contains(s.RuntimeClasses, *spec.RuntimeClassName) {
		return nil
	}
	return []string{fmt.Sprintf("its pods will wait until the agent is started with --runtime-class %s=RUNTIME", *spec.RuntimeClassName)}
}

func invalid(key specs.Key, errs field.ErrorList) error {
	return apierrors.NewInvalid(key.Kind.GroupKind(), key.Name, errs)
}

// checkPreconditions fails if a UID or a resourceVersion is given and is not the stored object's.
func checkPreconditions(stored specs.Object, uid, version string) error {
	var why error
	switch {
	case uid != "" && uid != string(stored.GetUID()):
		why = fmt.Errorf("its UID is %s, not %s: it was deleted and created again", stored.GetUID(), uid)
	case version != "" && version != stored.GetResourceVersion():
		why = errors.New("the object has been modified; please apply your changes to the latest version and try again")
	default:
		return nil
	}
	return apierrors.NewConflict(specs.KindOf(stored).GroupResource(), stored.GetName(), why)
}

// dropMissingOwners frees an object from owners that this node does not have, as
// in a manifest taken from a cluster. Kubernetes would accept it and delete it at once.
func dropMissingOwners(tx *store.Tx, obj specs.Object) (warnings []string) {
	obj.SetOwnerReferences(slices.DeleteFunc(obj.GetOwnerReferences(), func(ref metav1.OwnerReference) bool {
		if own := specs.KindOf(obj); own == specs.Claims || own.NodeWide {
			warnings = append(warnings, fmt.Sprintf("the reference to its owner, %s %q, is dropped: it goes only when it is deleted itself", ref.Kind, ref.Name))
			return true
		}
		kind, _ := specs.KindFor(ref.APIVersion, ref.Kind)
		owner, ok := tx.Get(specs.Key{Kind: kind, Namespace: obj.GetNamespace(), Name: ref.Name})
		if ok && owner.Object.GetUID() == ref.UID && ref.UID != obj.GetUID() {
			return false
		}
		warnings = append(warnings, fmt.Sprintf("its owner, %s %q with UID %s, is not on this node; the reference is dropped", ref.Kind, ref.Name, ref.UID))
		return true
	}))
	return warnings
}

// transact runs a write, or only rehearses it if the request asks for a dry run.
func (s *server) transact(c call, dryRun []string, work func(*store.Tx) error) error {
	if given := work; c.Method == http.MethodDelete {
		work = func(tx *store.Tx) error {
			tx.UseReserve()
			return given(tx)
		}
	}
	dryRun = append(c.URL.Query()["dryRun"], dryRun...)
	switch {
	case len(dryRun) == 0:
		return s.Store.Update(work)
	case slices.ContainsFunc(dryRun, func(value string) bool { return value != metav1.DryRunAll }):
		return apierrors.NewBadRequest(`dryRun must be "All"`)
	}
	return s.Store.Rehearse(work)
}

package admission

import (
	"cmp"
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"berth/agent/internal/fieldmanager"
	"berth/rollout"
	"berth/specs"
	"berth/store"
)

// Refusal is why a step of a plan was not admitted, as a warning event for the plan's owner.
type Refusal struct {
	Reason, Message string
	// ofPod is the cause, if the step was the creation of a pod.
	ofPod error
}

// Perform admits and performs the steps of one pass over owner. It returns the steps that it performed, and the first
// refusal if there was one.
//
// All steps are checked before any is performed. No step depends on a new pod, so if one is refused, only the creations
// from there on are skipped, and the owner's status says why. Any step may depend on another write: a pod on its claim,
// a status on its revision. If such a write is refused, only the steps that are always allowed are performed. The next
// pass plans the rest again.
func (a Admitter) Perform(tx *store.Tx, owner specs.Object, steps []rollout.Step) ([]rollout.Step, *Refusal) {
	admitted, refusal := a.review(tx, owner, steps)
	for _, step := range admitted {
		recordRollback(tx, step)
		perform(tx, step)
	}
	if refusal != nil && refusal.ofPod != nil {
		recorded := rollout.RecordRefusedPod(tx, specs.KeyOf(owner), refusal.ofPod.Error(), tx.Now)
		rollout.Perform(tx, recorded)
		admitted = append(admitted, recorded...)
	}
	return admitted, refusal
}

// recordRollback updates the managedFields of a workload that a step rolls back. Whatever else a controller sets has
// no owner.
func recordRollback(tx *store.Tx, step rollout.Step) {
	if step.Verb != rollout.Update || step.Record.RolledBack == 0 {
		return
	}
	if stored, ok := tx.Get(specs.KeyOf(step.Record.Object)); ok && stored.RolledBack != step.Record.RolledBack {
		fieldmanager.RecordRollback(stored.Object, step.Record.Object)
	}
}

// planReview is the state of the checks on one plan.
type planReview struct {
	Admitter
	tx      *store.Tx
	quota   *quota
	ratchet ratchet
	last    validPod
}

func (a Admitter) review(tx *store.Tx, owner specs.Object, steps []rollout.Step) ([]rollout.Step, *Refusal) {
	r := planReview{
		Admitter: a,
		tx:       tx,
		quota:    a.newQuota(tx, byController, len(steps)),
		ratchet:  newRatchet(tx, owner, a.MaxPods),
	}
	var admitted []rollout.Step
	var refusal *Refusal
	for _, step := range steps {
		planned := step.Record.Object
		switch {
		case step.Verb == rollout.Create && refusal != nil:
			continue
		case step.Verb == rollout.Create:
			obj, err := r.admitCreate(planned)
			if err != nil {
				refusal = &Refusal{Reason: "FailedCreate", Message: "Error creating: " + err.Error()}
				if specs.KindOf(planned) == specs.Pods {
					refusal.ofPod = err
					continue
				}
				return alwaysAllowed(tx, steps), refusal
			}
			step.Record.Object = obj
		case step.Verb == rollout.Update:
			if err := r.admitUpdate(planned); err != nil {
				refusal = cmp.Or(refusal, &Refusal{Reason: "FailedUpdate", Message: "Error updating: " + err.Error()})
				return alwaysAllowed(tx, steps), refusal
			}
		}
		admitted = append(admitted, step)
	}
	return admitted, refusal
}

// admitCreate returns the object to store for a planned one.
func (r *planReview) admitCreate(planned specs.Object) (specs.Object, error) {
	key := specs.KeyOf(planned)
	if _, taken := r.tx.Get(key); taken {
		return nil, apierrors.NewAlreadyExists(key.Kind.GroupResource(), key.Name)
	}
	if r.last.covers(planned) {
		return planned, r.charge(planned, nil, r.last.size)
	}
	next, err := r.validateNew(planned)
	if err != nil {
		return nil, err
	}
	size := specs.Size(next)
	if pod, isPod := planned.(*corev1.Pod); isPod && reflect.DeepEqual(planned, next) {
		r.last = validPod{pod, size}
	}
	return next, r.charge(next, nil, size)
}

// validateNew returns a copy of a planned object with its defaults, or why the object is invalid.
func (r *planReview) validateNew(planned specs.Object) (specs.Object, error) {
	next := specs.Copy(planned)
	next.SetManagedFields(nil) // a pasted template may have some
	if planned.GetName() == "" {
		// The store generates the real name.
		next.SetName(placeholderName(planned.GetGenerateName()))
	}
	if err := r.check(next, nil); err != nil {
		return nil, err
	}
	next.SetName(planned.GetName())
	dropMissingOwners(r.tx, next)
	// A template's spec stays as it was planned. If it gained a default that its owner's stored template lacks,
	// the owner would not recognize the object, and would create another.
	if template, ok := specs.PodTemplateOf(planned); ok {
		defaulted, _ := specs.PodTemplateOf(next)
		defaulted.Spec = template.Spec
	}
	return next, nil
}

// placeholderName has the form of the names that store.Tx.FreeName makes.
func placeholderName(prefix string) string {
	const suffix, longest = "xxxxx", 63
	return prefix[:min(len(prefix), longest-len(suffix))] + suffix
}

// admitUpdate checks a change of an object's spec. The object is stored as it was planned: it has had its defaults,
// and its controller sets its status and generation.
func (r *planReview) admitUpdate(planned specs.Object) error {
	stored, exists := r.tx.Get(specs.KeyOf(planned))
	old := stored.Object
	if !exists || !changesSpec(planned, old) {
		return nil
	}
	if isAlwaysAllowed(planned, old) || isScaleDown(planned, old) || bindsClaim(planned, old) {
		return nil
	}
	if err := r.check(specs.Copy(planned), old); err != nil {
		return err
	}
	return r.charge(planned, old, specs.Size(planned)-specs.Size(old))
}

// check gives next its defaults and validates it.
func (r *planReview) check(next, old specs.Object) error {
	_, errs := r.validate(r.tx, next, old)
	errs = r.ratchet.newErrors(errs, next, old)
	if r.isRevision(next) { // it has its owner's annotations, and a few more
		errs = slices.DeleteFunc(errs, func(err *field.Error) bool {
			return err.Type == field.ErrorTypeTooLong && err.Field == "metadata.annotations"
		})
	}
	if len(errs) > 0 {
		return apierrors.NewInvalid(specs.KindOf(next).GroupKind(), stableName(next), errs)
	}
	return nil
}

func (r *planReview) charge(next, old specs.Object, growth int) error {
	if r.isRevision(next) { // the history limit bounds them, and Recreate stops the old pods before it makes one
		growth = 0
	}
	if err := r.quota.charge(next, old, int64(growth)); err != nil {
		return apierrors.NewForbidden(specs.KindOf(next).GroupResource(), stableName(next), err)
	}
	return nil
}

// isRevision reports whether an object is of the kind that keeps the owner's history.
func (r *planReview) isRevision(obj specs.Object) bool {
	return r.ratchet.owner != nil && specs.KindOf(obj) == rollout.HistoryKind(r.ratchet.owner)
}

// stableName leaves out the generated part of a name, so that each retry repeats one event and does not add another.
func stableName(obj specs.Object) string { return cmp.Or(obj.GetGenerateName(), obj.GetName()) }

// alwaysAllowed returns the steps that no refusal holds up. A scale-down
// is not among them, because it may make room for what was refused.
func alwaysAllowed(tx *store.Tx, steps []rollout.Step) []rollout.Step {
	return slices.DeleteFunc(slices.Clone(steps), func(step rollout.Step) bool {
		if step.Verb != rollout.Update {
			return step.Verb == rollout.Create
		}
		stored, exists := tx.Get(specs.KeyOf(step.Record.Object))
		return !exists || !isAlwaysAllowed(step.Record.Object, stored.Object)
	})
}

// isAlwaysAllowed reports whether an update is a deletion, an adoption or a release.
func isAlwaysAllowed(next, old specs.Object) bool {
	changesOwner := !reflect.DeepEqual(next.GetOwnerReferences(), old.GetOwnerReferences())
	return next.GetDeletionTimestamp() != nil || changesOwner && !changesSpec(next, old)
}

// bindsClaim reports whether an update gives a claim its volume. Users may not do that to a claim that is bound to its
// own folder, but the claims' controller may until the folder has been used.
func bindsClaim(next, old specs.Object) bool {
	claim, ok := next.(*corev1.PersistentVolumeClaim)
	return ok && claim.Spec.VolumeName != "" && old.(*corev1.PersistentVolumeClaim).Spec.VolumeName == ""
}

// changesSpec is cheap for a status update, whose spec shares its slices and maps with the stored object.
func changesSpec(next, old specs.Object) bool {
	specOf := func(obj specs.Object) reflect.Value { return reflect.ValueOf(obj).Elem().FieldByName("Spec") }
	spec := specOf(next)
	return spec.IsValid() && !reflect.DeepEqual(spec.Addr().Interface(), specOf(old).Addr().Interface())
}

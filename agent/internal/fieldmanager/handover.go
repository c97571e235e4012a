package fieldmanager

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth/specs"
)

// The managers of what was written without a manager's name.
const (
	// clientSideApply is kubectl's name, and berth's too, since both keep their manifest in one annotation.
	// "kubectl apply --server-side" takes over this manager's fields.
	clientSideApply = "kubectl-client-side-apply"
	beforeApply     = "before-first-apply"
)

// UpdateAsApplied is Update for berth apply and the manifest folder. It does not begin to track an object.
func UpdateAsApplied(live, next specs.Object) {
	if live != nil {
		managerOf(next, clientSideApply).Update(live, next)
	}
}

// withInferredOwners returns an untracked object with the managedFields that it would have, had it been tracked since
// its last client-side apply. Without them, the library gives all fields to one manager. kubectl would take over all of
// them, and remove those that were set by hand since that apply.
func withInferredOwners(live specs.Object) specs.Object {
	applied := lastApplied(live)
	tracked := specs.Copy(live)
	if applied != nil {
		tracked = specs.Convert(tracked, specs.VersionOf(applied))
		managerOf(applied, clientSideApply).Update(nil, applied)
	}
	managerOf(tracked, beforeApply).Update(applied, tracked)
	return tracked
}

// lastApplied returns the object that a client-side apply of the last manifest would create, or nil if there is none.
func lastApplied(live specs.Object) specs.Object {
	manifest := live.GetAnnotations()[specs.LastAppliedAnnotation]
	applied, errs := specs.KindOf(live).Decode([]byte(manifest))
	if len(errs) > 0 {
		return nil
	}
	metadata := applied.(metav1.ObjectMetaAccessor).GetObjectMeta().(*metav1.ObjectMeta)
	metav1.SetMetaDataAnnotation(metadata, specs.LastAppliedAnnotation, manifest)
	specs.Default(applied)
	return applied
}

func managerOf(obj specs.Object, name string) Manager {
	return Manager{Name: name, Kind: specs.KindOf(obj), Version: specs.VersionOf(obj)}
}

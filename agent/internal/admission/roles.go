package admission

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"berth/specs"
	"berth/store"
)

// A workload whose role grants it something will look for an API that is not there. That takes a workload, a binding
// and a role, which come in any order, so the warning goes to whichever completes them.

// grant is a RoleBinding or a ClusterRoleBinding.
type grant struct {
	namespace string
	role      specs.Key
	subjects  []rbacv1.Subject
}

// noAPIWarnings is for an object that is in tx already. old is nil if it is new.
func noAPIWarnings(tx *store.Tx, obj, old specs.Object) (warnings []string) {
	switch key := specs.KeyOf(obj); key.Kind {
	case specs.RoleBindings, specs.ClusterRoleBindings:
		return grantOf(obj).warnings(tx)
	case specs.Roles, specs.ClusterRoles:
		for _, g := range grants(tx, key.Namespace) {
			if g.role == key {
				warnings = append(warnings, g.warnings(tx)...)
			}
		}
		return warnings
	}
	if !specs.KindOf(obj).HasPodSpec() || !changesPodSpec(obj, old) {
		return nil
	}
	for _, g := range grants(tx, "") {
		if g.covers(tx, obj) && allowsSomething(tx, g.role) {
			return []string{g.warningFor(specs.Ref(obj))}
		}
	}
	return nil
}

func (g grant) warnings(tx *store.Tx) []string {
	if !allowsSomething(tx, g.role) {
		return nil
	}
	if covered := g.workloads(tx); len(covered) > 0 {
		return []string{g.warningFor(strings.Join(covered, ", "))}
	}
	return nil
}

// warningFor names the workloads, since Helm and kubectl print a warning without its object.
func (g grant) warningFor(workloads string) string {
	const format = "the pods of %s have no Kubernetes API to use the %s %q with, so whatever calls the API will fail"
	return fmt.Sprintf(format, workloads, g.role.Kind.Kind, g.role.Name)
}

func changesPodSpec(obj, old specs.Object) bool {
	if old == nil {
		return true
	}
	spec, _, _ := specs.PodSpecOf(obj)
	oldSpec, _, _ := specs.PodSpecOf(old)
	return !reflect.DeepEqual(spec, oldSpec)
}

// grants lists those of the ClusterRoleBindings, and of the RoleBindings in a namespace or, for "", in all.
func grants(tx *store.Tx, namespace string) (all []grant) {
	records := slices.Concat(tx.List(specs.RoleBindings, namespace), tx.List(specs.ClusterRoleBindings, ""))
	for _, record := range records {
		all = append(all, grantOf(record.Object))
	}
	return all
}

func grantOf(binding specs.Object) grant {
	g := grant{namespace: binding.GetNamespace()}
	var ref rbacv1.RoleRef
	switch binding := binding.(type) {
	case *rbacv1.RoleBinding:
		ref, g.subjects = binding.RoleRef, binding.Subjects
	case *rbacv1.ClusterRoleBinding:
		ref, g.subjects = binding.RoleRef, binding.Subjects
	}
	g.role = specs.ClusterRoles.Key("", ref.Name)
	if ref.Kind == specs.Roles.Kind {
		g.role = specs.Roles.Key(g.namespace, ref.Name)
	}
	return g
}

func allowsSomething(tx *store.Tx, key specs.Key) bool {
	record, _ := tx.Get(key)
	switch role := record.Object.(type) {
	case *rbacv1.Role:
		return len(role.Rules) > 0
	case *rbacv1.ClusterRole:
		return len(role.Rules) > 0 || role.AggregationRule != nil
	}
	inEveryCluster := slices.Contains([]string{"cluster-admin", "admin", "edit", "view"}, key.Name) ||
		strings.HasPrefix(key.Name, "system:")
	return key.Kind == specs.ClusterRoles && inEveryCluster
}

// workloads names the first few that the grant covers.
func (g grant) workloads(tx *store.Tx) (names []string) {
	const most = 5
	for _, kind := range specs.KindsWith((*specs.Kind).HasPodSpec) {
		for _, record := range tx.List(kind, "") {
			if metav1.GetControllerOfNoCopy(record.Object) != nil || !g.covers(tx, record.Object) {
				continue
			}
			if len(names) == most {
				return append(names, "and others")
			}
			names = append(names, specs.Ref(record.Object))
		}
	}
	return names
}

// covers reports whether a cluster would give a workload's pods a token with the grant's role.
func (g grant) covers(tx *store.Tx, workload specs.Object) bool {
	spec, _, _ := specs.PodSpecOf(workload)
	key := specs.ServiceAccountOf(workload.GetNamespace(), spec)
	isBound := slices.ContainsFunc(g.subjects, func(s rbacv1.Subject) bool {
		if s.Kind == rbacv1.ServiceAccountKind {
			return key == specs.ServiceAccounts.Key(cmp.Or(s.Namespace, g.namespace), s.Name)
		}
		return s.Name == "system:serviceaccounts" || s.Name == "system:serviceaccounts:"+key.Namespace
	})
	if !isBound {
		return false
	}
	mountsToken := spec.AutomountServiceAccountToken
	if record, exists := tx.Get(key); exists && mountsToken == nil {
		mountsToken = record.Object.(*corev1.ServiceAccount).AutomountServiceAccountToken
	}
	return ptr.Deref(mountsToken, true)
}

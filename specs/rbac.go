package specs

import (
	"cmp"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// Roles and their bindings grant nothing: pods have no API, and whoever reaches it may do anything.
var (
	Roles = define(rbacKind("Role", "roles", ""), rules[*rbacv1.Role]{
		validate: func(r *rbacv1.Role) field.ErrorList { return validatePolicyRules(r.Rules) },
		row:      func(r *rbacv1.Role, now time.Time) []string { return storedRow(r.ObjectMeta, now) },
	})
	ClusterRoles = define(nodeWide(rbacKind("ClusterRole", "clusterroles", "")), rules[*rbacv1.ClusterRole]{
		validate: func(r *rbacv1.ClusterRole) field.ErrorList { return validatePolicyRules(r.Rules) },
		row:      func(r *rbacv1.ClusterRole, now time.Time) []string { return storedRow(r.ObjectMeta, now) },
	})
	RoleBindings = define(rbacKind("RoleBinding", "rolebindings", "Role"),
		bindingRules(func(b *rbacv1.RoleBinding) binding { return binding{&b.ObjectMeta, &b.RoleRef, b.Subjects} }))
	ClusterRoleBindings = define(nodeWide(rbacKind("ClusterRoleBinding", "clusterrolebindings", "Role")),
		bindingRules(func(b *rbacv1.ClusterRoleBinding) binding {
			return binding{&b.ObjectMeta, &b.RoleRef, b.Subjects}
		}))
)

func rbacKind(name, resource, columnNames string) Kind {
	kind := storedKind(rbacv1.SchemeGroupVersion.WithKind(name), resource, "", columnNames)
	kind.validateName = isRBACName
	return kind
}

// isRBACName allows names such as "system:metrics".
func isRBACName(name string, _ bool) []string {
	problems := append(content.IsPathSegmentName(name), isObjectName(name)...)
	if Printable(name) != name {
		problems = append(problems, "may not contain control characters")
	}
	return problems
}

func validatePolicyRules(policyRules []rbacv1.PolicyRule) field.ErrorList {
	var c checks
	for i, rule := range policyRules {
		path := field.NewPath("rules").Index(i)
		if len(rule.Verbs) == 0 {
			c.add(field.Required(path.Child("verbs"), ""))
		}
		if len(rule.NonResourceURLs) > 0 {
			continue
		}
		if len(rule.APIGroups) == 0 {
			c.add(field.Required(path.Child("apiGroups"), `the core group is ""`))
		}
		if len(rule.Resources) == 0 {
			c.add(field.Required(path.Child("resources"), ""))
		}
	}
	return c.errs
}

// binding leads into a RoleBinding or a ClusterRoleBinding.
type binding struct {
	meta     *metav1.ObjectMeta
	role     *rbacv1.RoleRef
	subjects []rbacv1.Subject
}

func bindingRules[T Object](view func(T) binding) rules[T] {
	return rules[T]{
		setDefaults: func(b T) { view(b).setDefaults() },
		validate:    func(b T) field.ErrorList { return view(b).validate() },
		validateUpdate: func(next, old T) field.ErrorList {
			return unchanged("roleRef", *view(next).role, *view(old).role)
		},
		row: func(obj T, now time.Time) []string {
			b := view(obj)
			return storedRow(*b.meta, now, b.role.Kind+"/"+b.role.Name)
		},
	}
}

func (b binding) setDefaults() {
	b.role.APIGroup = cmp.Or(b.role.APIGroup, rbacv1.GroupName)
	for i, subject := range b.subjects {
		if subject.Kind != rbacv1.ServiceAccountKind {
			b.subjects[i].APIGroup = cmp.Or(subject.APIGroup, rbacv1.GroupName)
		}
	}
}

func (b binding) validate() field.ErrorList {
	var c checks
	isNodeWide := b.meta.Namespace == ""
	path := field.NewPath("roleRef")
	oneOf(&c, path.Child("apiGroup"), b.role.APIGroup, rbacv1.GroupName)
	if isNodeWide {
		oneOf(&c, path.Child("kind"), b.role.Kind, "ClusterRole")
	} else {
		oneOf(&c, path.Child("kind"), b.role.Kind, "Role", "ClusterRole")
	}
	c.matches(path.Child("name"), b.role.Name, func(name string) []string { return isRBACName(name, false) })
	for i, subject := range b.subjects {
		path := field.NewPath("subjects").Index(i)
		oneOf(&c, path.Child("kind"), subject.Kind, rbacv1.ServiceAccountKind, rbacv1.UserKind, rbacv1.GroupKind)
		c.required(path.Child("name"), subject.Name)
		if isNodeWide && subject.Kind == rbacv1.ServiceAccountKind {
			c.required(path.Child("namespace"), subject.Namespace)
		}
	}
	return c.errs
}

package describe

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
)

func (w writer) serviceAccount(account *corev1.ServiceAccount) {
	var secrets []string
	for _, secret := range account.ImagePullSecrets {
		secrets = append(secrets, secret.Name)
	}
	w.list("Image pull secrets", secrets)
}

func (w writer) role(rules []rbacv1.PolicyRule) {
	var rows [][]string
	for _, rule := range rules {
		var row []string
		lists := [][]string{rule.APIGroups, rule.Resources, rule.NonResourceURLs, rule.ResourceNames, rule.Verbs}
		for _, list := range lists {
			row = append(row, fmt.Sprint(list))
		}
		rows = append(rows, row)
	}
	w.table("PolicyRule", []string{"API Groups", "Resources", "Non-Resource URLs", "Resource Names", "Verbs"}, rows)
}

func (w writer) binding(role rbacv1.RoleRef, subjects []rbacv1.Subject) {
	w.field("Role", role.Kind+"/"+role.Name)
	var rows [][]string
	for _, subject := range subjects {
		rows = append(rows, []string{subject.Kind, subject.Name, subject.Namespace})
	}
	w.table("Subjects", []string{"Kind", "Name", "Namespace"}, rows)
}

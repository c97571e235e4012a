package specs

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

var subscripted = lazyRegexp(`^metadata\.(labels|annotations)\['(.*)'\]$`)

// Subscript splits a path of the downward API such as metadata.labels['app'] into "labels" and "app".
func Subscript(fieldPath string) (group, key string, ok bool) {
	if match := subscripted().FindStringSubmatch(fieldPath); match != nil {
		return match[1], match[2], true
	}
	return "", "", false
}

func (c *checks) environment(path *field.Path, container *corev1.Container, spec *corev1.PodSpec) {
	for i, from := range container.EnvFrom {
		path := path.Child("envFrom").Index(i)
		exactlyOne(c, path, from, "configMapRef and secretRef")
		if from.Prefix != "" {
			c.matches(path.Child("prefix"), from.Prefix, validation.IsRelaxedEnvVarName)
		}
		if from.ConfigMapRef != nil {
			c.matches(path.Child("configMapRef", "name"), from.ConfigMapRef.Name, validation.IsDNS1123Subdomain)
		} else if from.SecretRef != nil {
			c.matches(path.Child("secretRef", "name"), from.SecretRef.Name, validation.IsDNS1123Subdomain)
		}
	}
	for i, env := range container.Env {
		path := path.Child("env").Index(i)
		c.matches(path.Child("name"), env.Name, validation.IsRelaxedEnvVarName)
		c.noNUL(path.Child("value"), env.Value)
		if env.ValueFrom == nil {
			continue
		}
		from := env.ValueFrom
		path = path.Child("valueFrom")
		if env.Value != "" {
			c.add(field.Forbidden(path, "does not go with a value"))
		}
		exactlyOne(c, path, *from, "fieldRef, resourceFieldRef, configMapKeyRef and secretKeyRef")
		c.fieldRef(path.Child("fieldRef"), from.FieldRef,
			"spec.nodeName", "spec.serviceAccountName",
			"status.hostIP", "status.hostIPs", "status.podIP", "status.podIPs")
		c.resourceRef(path.Child("resourceFieldRef"), from.ResourceFieldRef, container.Name, spec)
		if ref := from.ConfigMapKeyRef; ref != nil {
			c.keyRef(path.Child("configMapKeyRef"), ref.Name, ref.Key)
		} else if ref := from.SecretKeyRef; ref != nil {
			c.keyRef(path.Child("secretKeyRef"), ref.Name, ref.Key)
		}
	}
}

func (c *checks) keyRef(path *field.Path, name, key string) {
	c.matches(path.Child("name"), name, validation.IsDNS1123Subdomain)
	c.matches(path.Child("key"), key, validation.IsConfigMapKey)
}

// fieldRef checks a downward API reference to a pod's field. also lists the fields that are allowed only in
// variables, or only in files.
func (c *checks) fieldRef(path *field.Path, ref *corev1.ObjectFieldSelector, also ...string) {
	if ref == nil {
		return
	}
	oneOf(c, path.Child("apiVersion"), ref.APIVersion, "v1")
	if _, key, ok := Subscript(ref.FieldPath); ok {
		c.matches(path.Child("fieldPath"), strings.ToLower(key), validation.IsQualifiedName)
		return
	}
	oneOf(c, path.Child("fieldPath"), ref.FieldPath, slices.Concat([]string{
		"metadata.name", "metadata.namespace", "metadata.uid", "metadata.labels['KEY']", "metadata.annotations['KEY']",
	}, also)...)
}

// resourceRef checks a reference to a request or a limit, by default one of the container named own.
func (c *checks) resourceRef(path *field.Path, ref *corev1.ResourceFieldSelector, own string, spec *corev1.PodSpec) {
	if ref == nil {
		return
	}
	if ContainerNamed(spec, cmp.Or(ref.ContainerName, own)) == nil {
		c.add(field.NotFound(path.Child("containerName"), ref.ContainerName))
	}
	oneOf(c, path.Child("resource"), ref.Resource,
		"limits.cpu", "limits.memory", "limits.ephemeral-storage",
		"requests.cpu", "requests.memory", "requests.ephemeral-storage")
	switch divisor := ref.Divisor.String(); {
	case ref.Divisor.IsZero():
	case strings.HasSuffix(ref.Resource, ".cpu"):
		oneOf(c, path.Child("divisor"), divisor, "1", "1m")
	default:
		oneOf(c, path.Child("divisor"), divisor, strings.Fields("1 1k 1M 1G 1T 1P 1E 1Ki 1Mi 1Gi 1Ti 1Pi 1Ei")...)
	}
}

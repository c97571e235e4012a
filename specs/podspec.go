package specs

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"berth/specs/kruise"
)

// noNUL checks a text that is passed to the kernel, which would cut it at a NUL.
func (c *checks) noNUL(path *field.Path, text string) {
	if strings.ContainsRune(text, 0) {
		c.add(field.Forbidden(path, "contains a NUL character"))
	}
}

func (c *checks) podSpec(path *field.Path, spec *corev1.PodSpec) {
	c.atLeast(path.Child("terminationGracePeriodSeconds"), *spec.TerminationGracePeriodSeconds, 0)
	if deadline := spec.ActiveDeadlineSeconds; deadline != nil && (*deadline < 1 || *deadline > math.MaxInt32) {
		message := validation.InclusiveRangeError(1, math.MaxInt32)
		c.add(field.Invalid(path.Child("activeDeadlineSeconds"), *deadline, message))
	}
	if spec.OS != nil {
		oneOf(c, path.Child("os", "name"), spec.OS.Name, corev1.Linux)
	}
	for i, gate := range spec.ReadinessGates {
		if gate.ConditionType != kruise.InPlaceGate {
			detail := fmt.Sprintf("nothing here would ever set the condition %q", gate.ConditionType)
			c.add(field.Forbidden(path.Child("readinessGates").Index(i), detail))
		}
	}
	if spec.HostPID && ptr.Deref(spec.ShareProcessNamespace, false) {
		c.add(field.Invalid(path.Child("shareProcessNamespace"), true, "cannot be set together with hostPID"))
	}
	c.dnsSettings(path, spec)
	c.podSecurity(path.Child("securityContext"), spec)
	volumes := sets.New[string]()
	for i, volume := range spec.Volumes {
		c.volume(path.Child("volumes").Index(i), volume, spec)
		c.unique(path.Child("volumes").Index(i).Child("name"), volume.Name, volumes)
	}
	if len(spec.Containers) == 0 {
		c.add(field.Required(path.Child("containers"), ""))
	}
	names, hostPorts := sets.New[string](), sets.New[string]()
	for i, container := range slices.Collect(AllContainers(spec)) {
		at := path.Child("initContainers").Index(i)
		isInit := i < len(spec.InitContainers)
		if !isInit {
			at = path.Child("containers").Index(i - len(spec.InitContainers))
		}
		c.unique(at.Child("name"), container.Name, names)
		c.container(at, container, spec)
		c.containerTypeFields(at, container, isInit, spec)
		held := hostPorts
		if isInit && !IsSidecar(container) { // it runs alone
			held = sets.New[string]()
		}
		c.ports(at.Child("ports"), container.Ports, spec.HostNetwork, held)
	}
}

var dnsOption = lazyRegexp(`^[-\w.]*$`)

// dnsSettings checks what goes into a pod's hosts file and resolv.conf, where white space would begin another entry.
func (c *checks) dnsSettings(path *field.Path, spec *corev1.PodSpec) {
	if spec.Hostname != "" {
		c.matches(path.Child("hostname"), spec.Hostname, validation.IsDNS1123Label)
	}
	if spec.Subdomain != "" {
		c.matches(path.Child("subdomain"), spec.Subdomain, validation.IsDNS1123Label)
	}
	for i, alias := range spec.HostAliases {
		c.matches(path.Child("hostAliases").Index(i).Child("ip"), alias.IP, isAddress)
		for j, name := range alias.Hostnames {
			at := path.Child("hostAliases").Index(i).Child("hostnames").Index(j)
			c.matches(at, name, validation.IsDNS1123Subdomain)
		}
	}
	oneOf(c, path.Child("dnsPolicy"), spec.DNSPolicy,
		corev1.DNSClusterFirst, corev1.DNSClusterFirstWithHostNet, corev1.DNSDefault, corev1.DNSNone)
	dns := cmp.Or(spec.DNSConfig, &corev1.PodDNSConfig{})
	path = path.Child("dnsConfig")
	if n := len(dns.Nameservers); n > MaxNameservers || n == 0 && spec.DNSPolicy == corev1.DNSNone {
		c.add(field.Invalid(path.Child("nameservers"), dns.Nameservers,
			"must list at most 3 servers, and with the dnsPolicy None at least 1"))
	}
	for i, server := range dns.Nameservers {
		c.matches(path.Child("nameservers").Index(i), server, isAddress)
	}
	for i, domain := range dns.Searches {
		if domain != "." {
			name := strings.TrimSuffix(domain, ".")
			c.matches(path.Child("searches").Index(i), name, validation.IsDNS1123SubdomainWithUnderscore)
		}
	}
	for i, option := range dns.Options {
		if option.Name == "" || !dnsOption().MatchString(option.Name+ptr.Deref(option.Value, "")) {
			c.add(field.Forbidden(path.Child("options").Index(i),
				"must have a name, and both name and value must be single words"))
		}
	}
}

func (c *checks) podMetadata(path *field.Path, podLabels, annotations map[string]string) {
	for _, key := range slices.Sorted(maps.Keys(podLabels)) {
		if IsReservedLabel(key) {
			c.add(field.Forbidden(path.Child("labels").Key(key),
				"this key is reserved on containers, which carry their pod's labels"))
		}
	}
	if cost, ok := annotations[corev1.PodDeletionCost]; ok {
		if _, err := strconv.ParseInt(cost, 10, 32); err != nil {
			c.add(field.Invalid(path.Child("annotations").Key(corev1.PodDeletionCost), cost,
				"must be a whole number of 32 bits"))
		}
	}
}

// DifferOnlyInImages reports whether two pod specs are equal but for the images of their regular containers.
func DifferOnlyInImages(a, b *corev1.PodSpec) bool {
	a = a.DeepCopy()
	for i := range min(len(a.Containers), len(b.Containers)) {
		a.Containers[i].Image = b.Containers[i].Image
	}
	return equality.Semantic.DeepEqual(a, b)
}

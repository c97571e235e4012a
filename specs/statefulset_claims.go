package specs

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// maxClaimsPerSet bounds a StatefulSet's claim templates times its replicas.
const maxClaimsPerSet = 4000

var claimTemplatesPath = specPath.Child("volumeClaimTemplates")

// ClaimFromTemplate returns the claim that one of a StatefulSet's templates gives the pod with a name.
func ClaimFromTemplate(set *appsv1.StatefulSet, template int, podName string) *corev1.PersistentVolumeClaim {
	from := set.Spec.VolumeClaimTemplates[template].DeepCopy()
	claim := Claims.New().(*corev1.PersistentVolumeClaim)
	claim.Namespace, claim.Name = set.Namespace, from.Name+"-"+podName
	claim.Annotations, claim.Spec = from.Annotations, from.Spec
	claim.Labels = map[string]string{}
	maps.Copy(claim.Labels, from.Labels)
	if set.Spec.Selector != nil {
		maps.Copy(claim.Labels, set.Spec.Selector.MatchLabels)
	}
	claim.Status.Phase = corev1.ClaimPending
	return claim
}

// ClaimVolumes returns the volumes that a StatefulSet's claim templates give the pod with a name. Each takes the place
// of the pod template's volume of its name.
func ClaimVolumes(set *appsv1.StatefulSet, podName string) (volumes []corev1.Volume) {
	for _, template := range set.Spec.VolumeClaimTemplates {
		volumes = append(volumes, corev1.Volume{Name: template.Name, VolumeSource: corev1.VolumeSource{
			PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: template.Name + "-" + podName},
		}})
	}
	return volumes
}

// templateWithClaimVolumes is the pod template to validate. Its own volumes keep their indexes, which errors name.
func templateWithClaimVolumes(set *appsv1.StatefulSet) *corev1.PodTemplateSpec {
	template := set.Spec.Template
	volumes := slices.Clone(template.Spec.Volumes)
	indexes := map[string]int{}
	for i, volume := range volumes {
		indexes[volume.Name] = i
	}
	for _, volume := range ClaimVolumes(set, "0") {
		i, replaces := indexes[volume.Name]
		switch {
		case len(validation.IsDNS1123Label(volume.Name)) > 0: // see claimTemplates
		case replaces:
			volumes[i] = volume
		default:
			indexes[volume.Name] = len(volumes)
			volumes = append(volumes, volume)
		}
	}
	template.Spec.Volumes = volumes
	template.Spec.Hostname, template.Spec.Subdomain = "", "" // each pod gets its own
	return &template
}

func defaultClaimTemplates(spec *appsv1.StatefulSetSpec) {
	const retain = appsv1.RetainPersistentVolumeClaimRetentionPolicyType
	unset := &appsv1.StatefulSetPersistentVolumeClaimRetentionPolicy{}
	policy := cmp.Or(spec.PersistentVolumeClaimRetentionPolicy, unset)
	policy.WhenDeleted = cmp.Or(policy.WhenDeleted, retain)
	policy.WhenScaled = cmp.Or(policy.WhenScaled, retain)
	spec.PersistentVolumeClaimRetentionPolicy = policy
	for i := range spec.VolumeClaimTemplates {
		template := &spec.VolumeClaimTemplates[i]
		template.SetGroupVersionKind(Claims.GroupVersionKind)
		template.Status.Phase = cmp.Or(template.Status.Phase, corev1.ClaimPending)
		defaultClaim(template)
	}
}

func (c *checks) claimTemplates(set *appsv1.StatefulSet) {
	const (
		retain = appsv1.RetainPersistentVolumeClaimRetentionPolicyType
		remove = appsv1.DeletePersistentVolumeClaimRetentionPolicyType
	)
	policy := set.Spec.PersistentVolumeClaimRetentionPolicy
	path := specPath.Child("persistentVolumeClaimRetentionPolicy")
	oneOf(c, path.Child("whenDeleted"), policy.WhenDeleted, retain, remove)
	oneOf(c, path.Child("whenScaled"), policy.WhenScaled, retain, remove)

	templates, pods := set.Spec.VolumeClaimTemplates, int64(max(*set.Spec.Replicas, 1))
	if pods*int64(len(templates)) > maxClaimsPerSet || pods*int64(Size(templates)) > maxNewPodsBytes {
		c.add(field.Forbidden(claimTemplatesPath, fmt.Sprintf(
			"too large: the pods of one StatefulSet may have %d claims together, of %d MiB as objects",
			maxClaimsPerSet, maxNewPodsBytes>>20)))
		return
	}
	names := sets.New[string]()
	for i, template := range templates {
		name := claimTemplatesPath.Index(i).Child("metadata", "name")
		c.matches(name, template.Name, validation.IsDNS1123Label) // it names a volume
		c.unique(name, template.Name, names)
		errs, _ := validateClaimTemplate(set, i)
		c.add(errs...)
	}
}

// validateClaimTemplate checks all but a template's name, as a claim is checked.
func validateClaimTemplate(set *appsv1.StatefulSet, i int) (field.ErrorList, []string) {
	template, path := &set.Spec.VolumeClaimTemplates[i], claimTemplatesPath.Index(i)
	errs := slices.Concat(
		metavalidation.ValidateLabels(template.Labels, metadataPath.Child("labels")),
		apivalidation.ValidateAnnotations(template.Annotations, metadataPath.Child("annotations")),
		validateClaim(template),
	)
	for _, err := range errs {
		err.Field = path.String() + "." + err.Field
	}
	var support supportChecker
	support.walk(path.Child("spec"), reflect.ValueOf(template.Spec))
	return append(errs, support.errs...), support.warnings
}

func claimTemplateWarnings(set *appsv1.StatefulSet) (warnings []string) {
	for i, template := range set.Spec.VolumeClaimTemplates {
		_, own := validateClaimTemplate(set, i)
		warnings = append(warnings, own...)
		if template.Spec.VolumeName != "" && *set.Spec.Replicas > 1 {
			warnings = append(warnings, claimTemplatesPath.Index(i).Child("spec", "volumeName").String()+
				" names one volume for all its pods' claims, so only one pod will start")
		}
	}
	return warnings
}

func sameClaimTemplates(a, b *appsv1.StatefulSet) bool {
	return equality.Semantic.DeepEqual(a.Spec.VolumeClaimTemplates, b.Spec.VolumeClaimTemplates)
}

func exportStatefulSet(set, _ *appsv1.StatefulSet) (needs []string) {
	for _, template := range set.Spec.VolumeClaimTemplates {
		for _, need := range exportClaim(&template, nil) {
			needs = append(needs, "the claim template "+template.Name+": "+need)
		}
	}
	return needs
}

package specs

import (
	"fmt"
	"reflect"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// treatment is what berth does with a kind or a field.
type treatment int

const (
	refused   treatment = iota // the workload cannot run properly without it
	supported                  // it means what it means in Kubernetes, with all that is inside it
	opened                     // each field inside it has a treatment of its own
	noted                      // it has no meaning on one host
	warned                     // the workload runs without it, but something is lost
	skippable                  // refused, unless the user asks to skip it
)

type fieldRule struct {
	treatment treatment
	// passes lists the values that are accepted without a word, beside empty ones.
	passes []string
}

// podFieldRules gives each field of a pod spec its treatment. Whatever is not
// listed is refused, so a field that a library upgrade adds cannot be ignored in silence.
var podFieldRules = map[string]fieldRule{
	"containers":                    {treatment: opened},
	"hostNetwork":                   {treatment: supported},
	"hostname":                      {treatment: supported},
	"os":                            {treatment: supported},
	"readinessGates":                {treatment: supported},
	"restartPolicy":                 {treatment: supported},
	"terminationGracePeriodSeconds": {treatment: supported},
	"volumes":                       {treatment: opened},
	"volumes.name":                  {treatment: supported},
	"volumes.hostPath":              {treatment: supported},

	"containers.args":                                     {treatment: supported},
	"containers.command":                                  {treatment: supported},
	"containers.env":                                      {treatment: opened},
	"containers.env.name":                                 {treatment: supported},
	"containers.env.value":                                {treatment: supported},
	"containers.image":                                    {treatment: supported},
	"containers.imagePullPolicy":                          {treatment: supported},
	"containers.name":                                     {treatment: supported},
	"containers.ports":                                    {treatment: opened},
	"containers.ports.containerPort":                      {treatment: supported},
	"containers.ports.name":                               {treatment: supported},
	"containers.ports.protocol":                           {treatment: supported},
	"containers.readinessProbe":                           {treatment: opened},
	"containers.readinessProbe.exec":                      {treatment: supported},
	"containers.readinessProbe.failureThreshold":          {treatment: supported},
	"containers.readinessProbe.httpGet":                   {treatment: opened},
	"containers.readinessProbe.httpGet.host":              {treatment: supported},
	"containers.readinessProbe.httpGet.httpHeaders":       {treatment: supported},
	"containers.readinessProbe.httpGet.path":              {treatment: supported},
	"containers.readinessProbe.httpGet.port":              {treatment: supported},
	"containers.readinessProbe.httpGet.protocol":          {passes: []string{"HTTP1"}},
	"containers.readinessProbe.httpGet.scheme":            {treatment: supported},
	"containers.readinessProbe.initialDelaySeconds":       {treatment: supported},
	"containers.readinessProbe.periodSeconds":             {treatment: supported},
	"containers.readinessProbe.successThreshold":          {treatment: supported},
	"containers.readinessProbe.tcpSocket":                 {treatment: supported},
	"containers.readinessProbe.timeoutSeconds":            {treatment: supported},
	"containers.volumeMounts":                             {treatment: opened},
	"containers.volumeMounts.mountPath":                   {treatment: supported},
	"containers.volumeMounts.mountPropagation":            {passes: []string{"None"}},
	"containers.volumeMounts.name":                        {treatment: supported},
	"containers.volumeMounts.readOnly":                    {treatment: supported},
	"containers.volumeMounts.recursiveReadOnly":           {passes: []string{"Disabled"}},
	"containers.workingDir":                               {treatment: supported},
	"containers.terminationMessagePath":                   {passes: []string{corev1.TerminationMessagePathDefault}},
	"containers.terminationMessagePolicy":                 {passes: []string{"File"}},
	"containers.resources":                                {treatment: opened},
	"containers.securityContext":                          {treatment: opened},
	"containers.securityContext.allowPrivilegeEscalation": {passes: []string{"true"}},
	"containers.securityContext.procMount":                {passes: []string{"Default"}},

	"dnsPolicy":                           {passes: []string{"ClusterFirst", "ClusterFirstWithHostNet", "Default"}},
	"hostUsers":                           {passes: []string{"true"}},
	"securityContext":                     {treatment: opened},
	"securityContext.fsGroupChangePolicy": {passes: []string{"Always"}},
	"securityContext.supplementalGroupsPolicy": {passes: []string{"Merge"}},

	"affinity":                     {treatment: noted},
	"automountServiceAccountToken": {treatment: noted},
	"enableServiceLinks":           {treatment: noted, passes: []string{"true", "false"}},
	"nodeName":                     {treatment: noted},
	"nodeSelector":                 {treatment: noted},
	"preemptionPolicy":             {treatment: noted, passes: []string{"PreemptLowerPriority"}},
	"priority":                     {treatment: noted, passes: []string{"0"}},
	"priorityClassName":            {treatment: noted},
	"schedulerName":                {treatment: noted, passes: []string{corev1.DefaultSchedulerName}},
	"serviceAccount":               {treatment: noted, passes: []string{"default"}},
	"serviceAccountName":           {treatment: noted, passes: []string{"default"}},
	"tolerations":                  {treatment: noted},
	"topologySpreadConstraints":    {treatment: noted},
}

// treat applies podFieldRules to an object's pod spec.
func treat(obj Object) (field.ErrorList, []string) {
	var t treater
	if spec, path, ok := PodSpecOf(obj); ok {
		t.open(path, "", reflect.ValueOf(withoutWhatNeedsNoWork(spec)).Elem())
		for _, volume := range spec.Volumes {
			if IsTokenVolume(volume) {
				t.ignored = append(t.ignored, "the API token volume "+volume.Name)
			}
		}
	}
	var warnings []string
	if len(t.ignored) > 0 {
		warnings = append(warnings, "ignored, as meaningless on one host: "+strings.Join(t.ignored, ", "))
	}
	if len(obj.GetFinalizers()) > 0 && obj.GetDeletionTimestamp() == nil {
		warnings = append(warnings, "metadata.finalizers is ignored: deletion waits for no other controller")
	}
	return t.errs, warnings
}

// withoutWhatNeedsNoWork blanks the fields whose treatment depends on another field.
func withoutWhatNeedsNoWork(spec *corev1.PodSpec) *corev1.PodSpec {
	spec = spec.DeepCopy()
	spec.DeprecatedServiceAccount = "" // a copy of serviceAccountName
	for i, volume := range spec.Volumes {
		if IsTokenVolume(volume) {
			spec.Volumes[i].Projected = nil
		}
	}
	if spec.HostNetwork { // every port is a host port already
		for _, container := range spec.Containers {
			for i := range container.Ports {
				container.Ports[i].HostPort = 0
			}
		}
	}
	return spec
}

type treater struct {
	checks
	ignored []string
}

func (t *treater) open(path *field.Path, prefix string, v reflect.Value) {
	if v.Kind() == reflect.Slice {
		for i := range v.Len() {
			t.open(path.Index(i), prefix, v.Index(i))
		}
		return
	}
	for name, value := range jsonFields(reflect.Indirect(v)) {
		rule := podFieldRules[prefix+name]
		// Among volume sources even an empty one, "emptyDir: {}", asks for something.
		if isUnset(value) || prefix != "volumes." && rule.harmless(reflect.Indirect(value)) {
			continue
		}
		switch rule.treatment {
		case supported:
		case opened:
			t.open(path.Child(name), prefix+name+".", value)
		case noted:
			t.ignored = append(t.ignored, name)
		default:
			t.add(field.Forbidden(path.Child(name), rule.refusal()))
		}
	}
}

// harmless reports whether a value that is present asks for nothing beyond the default.
func (r fieldRule) harmless(v reflect.Value) bool {
	if len(r.passes) == 0 {
		return !v.CanInt() && isUnset(v) // "runAsUser: 0" is a request
	}
	for _, value := range r.passes {
		if fmt.Sprint(v.Interface()) == value {
			return true
		}
	}
	return v.Kind() == reflect.String && v.Len() == 0
}

func (r fieldRule) refusal() string {
	if len(r.passes) > 0 {
		return "berth supports only " + strings.Join(r.passes, ", ") + " here"
	}
	return "berth does not support this field"
}

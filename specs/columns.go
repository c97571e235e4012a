package specs

import (
	"fmt"
	"maps"
	"strconv"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/duration"

	"berth/specs/kruise"
)

// None fills a cell that has no value.
const None = "<none>"

var (
	podColumns        = columns("Name,Ready,Status,Restarts,Age", "IP,Node,Nominated Node,Readiness Gates")
	deploymentColumns = columns("Name,Ready,Up-to-date,Available,Age", "Containers,Images,Selector")
	setColumns        = columns("Name,Desired,Current,Ready,Age", "Containers,Images,Selector")
	cloneSetColumns   = columns("Name,Desired,Updated,Updated_Ready,Updated_Available,Ready,Total,Age", "Containers,Images,Selector")
	revisionColumns   = columns("Name,Controller,Revision,Age", "")
	eventColumns      = columns("Last Seen,Type,Reason,Object,Message", "Count,Name")
)

// columns defines a table's columns: those always shown, and those that -o wide adds.
func columns(always, wide string) (defined []metav1.TableColumnDefinition) {
	for priority, names := range []string{always, wide} {
		for name := range strings.FieldsFuncSeq(names, func(r rune) bool { return r == ',' }) {
			column := metav1.TableColumnDefinition{Name: name, Type: "string", Priority: int32(priority)}
			if name == "Name" {
				column.Format = "name"
			}
			defined = append(defined, column)
		}
	}
	return defined
}

// Row returns an object's cells, one for each of its kind's Columns.
func Row(obj Object, now time.Time) []string { return KindOf(obj).rules.row(obj, now) }

// Selectable returns the fields of an object that a field selector can test.
func Selectable(obj Object) fields.Set {
	set := fields.Set{"metadata.name": obj.GetName(), "metadata.namespace": obj.GetNamespace()}
	maps.Copy(set, KindOf(obj).rules.selectable(obj))
	return set
}

// Age says how long ago something was, as in "3m20s".
func Age(then metav1.Time, now time.Time) string {
	if then.IsZero() {
		return "<unknown>"
	}
	return duration.HumanDuration(now.Sub(then.Time))
}

func count(n int32) string { return strconv.Itoa(int(n)) }

func (w Workload) wideCells() []string {
	var names, images []string
	for _, c := range w.Template.Spec.Containers {
		names, images = append(names, c.Name), append(images, c.Image)
	}
	return []string{strings.Join(names, ","), strings.Join(images, ","), w.LabelSelector().String()}
}

func deploymentRow(d *appsv1.Deployment, now time.Time) []string {
	return append([]string{
		d.Name, fmt.Sprintf("%d/%d", d.Status.ReadyReplicas, *d.Spec.Replicas),
		count(d.Status.UpdatedReplicas), count(d.Status.AvailableReplicas), Age(d.CreationTimestamp, now),
	}, deploymentWorkload(d).wideCells()...)
}

func setRow(s *appsv1.ReplicaSet, now time.Time) []string {
	return replicaRow(s.ObjectMeta, setWorkload(s), s.Status.ReadyReplicas, now)
}

func controllerRow(c *corev1.ReplicationController, now time.Time) []string {
	return replicaRow(c.ObjectMeta, controllerWorkload(c), c.Status.ReadyReplicas, now)
}

func replicaRow(meta metav1.ObjectMeta, w Workload, ready int32, now time.Time) []string {
	return append([]string{meta.Name, count(*w.Replicas), count(w.Current), count(ready), Age(meta.CreationTimestamp, now)}, w.wideCells()...)
}

func cloneSetRow(set *kruise.CloneSet, now time.Time) []string {
	s := set.Status
	return append([]string{
		set.Name, count(*set.Spec.Replicas), count(s.UpdatedReplicas), count(s.UpdatedReadyReplicas), count(s.UpdatedAvailableReplicas),
		count(s.ReadyReplicas), count(s.Replicas), Age(set.CreationTimestamp, now),
	}, cloneSetWorkload(set).wideCells()...)
}

func revisionRow(r *appsv1.ControllerRevision, now time.Time) []string {
	controller := None
	if owner := metav1.GetControllerOfNoCopy(r); owner != nil {
		controller = strings.ToLower(schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).GroupKind().String()) + "/" + owner.Name
	}
	return []string{r.Name, controller, strconv.FormatInt(r.Revision, 10), Age(r.CreationTimestamp, now)}
}

func eventRow(e *corev1.Event, now time.Time) []string {
	about := strings.ToLower(e.InvolvedObject.Kind) + "/" + e.InvolvedObject.Name
	return []string{Age(e.LastTimestamp, now), e.Type, e.Reason, about, e.Message, count(e.Count), e.Name}
}

func eventFields(e *corev1.Event) fields.Set {
	about := e.InvolvedObject
	return fields.Set{
		"involvedObject.apiVersion": about.APIVersion, "involvedObject.kind": about.Kind, "involvedObject.name": about.Name,
		"involvedObject.namespace": about.Namespace, "involvedObject.uid": string(about.UID),
		"reason": e.Reason, "type": e.Type,
	}
}

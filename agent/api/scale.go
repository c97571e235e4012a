package api

import (
	"encoding/json"
	"net/http"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth/agent/internal/fieldmanager"
	"berth/specs"
)

var scaleType = metav1.TypeMeta{APIVersion: "autoscaling/v1", Kind: "Scale"}

func scaleOf(obj specs.Object) *autoscalingv1.Scale {
	counts := specs.PodCountsOf(obj)
	return &autoscalingv1.Scale{
		TypeMeta: scaleType,
		ObjectMeta: metav1.ObjectMeta{
			Name: obj.GetName(), Namespace: obj.GetNamespace(), UID: obj.GetUID(),
			ResourceVersion: obj.GetResourceVersion(), CreationTimestamp: obj.GetCreationTimestamp(),
		},
		Spec:   autoscalingv1.ScaleSpec{Replicas: counts.Desired},
		Status: autoscalingv1.ScaleStatus{Replicas: counts.Current, Selector: specs.SelectorOf(obj).String()},
	}
}

func (s *server) getScale(c call) error {
	record, ok := s.Store.Get(c.key)
	if !ok {
		return c.notFound()
	}
	send(c, http.StatusOK, scaleOf(record.Object))
	return nil
}

func (s *server) writeScale(c call) error {
	manager, err := c.manager(fieldmanager.Scale)
	if err != nil {
		return err
	}
	read := c.scaleUpdater
	if c.isServerSideApply() {
		read = c.scaleApplier
	}
	edit, err := read(manager)
	if err != nil {
		return err
	}
	obj, err := s.write(c, c.editInTransaction(edit))
	if err == nil {
		send(c, http.StatusOK, scaleOf(obj))
	}
	return err
}

// scaleUpdater reads a PUT of a Scale, or a PATCH that is not a server-side apply.
func (c call) scaleUpdater(manager fieldmanager.Manager) (editFunc, error) {
	wanted, err := c.wantedScale()
	return tracked(manager, func(stored specs.Object) (specs.Object, error) {
		data, err := wanted(scaleOf(stored))
		if err != nil {
			return nil, err
		}
		var scale autoscalingv1.Scale
		if err := json.Unmarshal(data, &scale); err != nil {
			return nil, apierrors.NewBadRequest("this is not a valid Scale: " + err.Error())
		}
		return scaled(stored, scale.ObjectMeta, scale.Spec.Replicas), nil
	}), err
}

// scaled returns a copy of a workload with other replicas, and with the preconditions in a Scale's metadata.
func scaled(stored specs.Object, scale metav1.ObjectMeta, replicas int32) specs.Object {
	next := specs.Copy(stored)
	next.SetUID(scale.UID)
	next.SetResourceVersion(scale.ResourceVersion)
	field, _ := specs.ReplicasOf(next)
	*field = replicas
	return next
}

// appliedScale is a Scale that may leave its replicas to others. Its spec is also that of a workload.
type appliedScale struct {
	metav1.TypeMeta `json:",inline"`
	Metadata        metav1.ObjectMeta `json:"metadata,omitzero"`
	Spec            struct {
		Replicas *int32 `json:"replicas,omitempty"`
	} `json:"spec,omitzero"`
}

// scaleApplier reads a server-side apply of a Scale, which is one of the workload's replicas alone.
func (c call) scaleApplier(manager fieldmanager.Manager) (editFunc, error) {
	data, err := c.yamlBody()
	if err != nil {
		return nil, err
	}
	var scale appliedScale
	if err := json.Unmarshal(data, &scale); err != nil {
		return nil, apierrors.NewBadRequest("this is not a valid Scale: " + err.Error())
	}
	if scale.TypeMeta != scaleType {
		return nil, apierrors.NewBadRequest("this is not a valid Scale: it must be of the kind Scale, in autoscaling/v1")
	}
	workload := metav1.TypeMeta{APIVersion: c.apiVersion(), Kind: c.key.Kind.Kind}
	configuration, err := json.Marshal(appliedScale{TypeMeta: workload, Spec: scale.Spec})
	return func(stored specs.Object) (specs.Object, error) {
		merged, err := manager.Apply(stored, configuration, c.flag("force"))
		if err != nil {
			return nil, err
		}
		specs.Default(merged)
		next := scaled(stored, scale.Metadata, specs.PodCountsOf(merged).Desired)
		next.SetManagedFields(merged.GetManagedFields())
		return next, nil
	}, err
}

// wantedScale returns how a request turns the current Scale into the one that it asks for.
func (c call) wantedScale() (func(specs.Patchable) ([]byte, error), error) {
	if c.Method == http.MethodPatch {
		return c.patcher()
	}
	data, err := c.jsonBody(&autoscalingv1.Scale{})
	return func(specs.Patchable) ([]byte, error) { return data, nil }, err
}

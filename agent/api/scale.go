package api

import (
	"encoding/json"
	"net/http"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth/specs"
)

func scaleOf(obj specs.Object) *autoscalingv1.Scale {
	counts := specs.PodCountsOf(obj)
	return &autoscalingv1.Scale{
		TypeMeta: metav1.TypeMeta{APIVersion: autoscalingv1.SchemeGroupVersion.String(), Kind: "Scale"},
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
	wanted, err := c.wantedScale()
	if err != nil {
		return err
	}
	obj, err := s.change(c, func(stored specs.Object) (specs.Object, error) {
		data, err := wanted(scaleOf(stored))
		if err != nil {
			return nil, err
		}
		var scale autoscalingv1.Scale
		if err := json.Unmarshal(data, &scale); err != nil {
			return nil, apierrors.NewBadRequest("this is not a valid Scale: " + err.Error())
		}
		next := specs.Copy(stored)
		next.SetUID(scale.UID)
		next.SetResourceVersion(scale.ResourceVersion)
		replicas, _ := specs.ReplicasOf(next)
		*replicas = scale.Spec.Replicas
		return next, nil
	})
	if err == nil {
		send(c, http.StatusOK, scaleOf(obj))
	}
	return err
}

// wantedScale returns how a request turns the current Scale into the one that it asks for.
func (c call) wantedScale() (func(specs.Patchable) ([]byte, error), error) {
	if c.Method == http.MethodPatch {
		return c.patcher()
	}
	data, err := c.jsonBody(&autoscalingv1.Scale{})
	return func(specs.Patchable) ([]byte, error) { return data, nil }, err
}

package rollout_test

import (
	"fmt"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth/rollout"
	"berth/specs"
)

func TestTheEndpointsThatTheAgentWroteGoWithTheirService(t *testing.T) {
	for _, how := range []metav1.DeletionPropagation{
		metav1.DeletePropagationBackground, metav1.DeletePropagationForeground, metav1.DeletePropagationOrphan,
	} {
		t.Run(string(how), func(t *testing.T) {
			w := newWorld(t)
			service := w.read("{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {ports: [{port: 80}]}}").Object
			w.write(service)
			for _, kind := range []*specs.Kind{specs.Endpoints, specs.EndpointSlices} {
				obj := kind.New()
				obj.SetNamespace("default")
				obj.SetName("web")
				obj.SetOwnerReferences([]metav1.OwnerReference{*metav1.NewControllerRef(service, specs.Services.GroupVersionKind)})
				w.Create(specs.Record{Object: obj})
			}
			w.settle()

			rollout.Perform(w, rollout.Delete(w, w.records[specs.KeyOf(service)], rollout.Deletion{Propagation: how}, w.now))
			w.settle()
			equal(w, "objects left", len(w.records), 0)
		})
	}
}

func TestAForegroundDeletionEndsInACycleOfOwners(t *testing.T) {
	for length := 1; length <= 3; length++ {
		w := newWorld(t)
		for i := range length {
			w.write(w.read(fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, metadata: {name: c%d}}", i)).Object)
		}
		w.write(w.read("{apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {containers: [{name: a, image: a}]}}").Object)
		cycle := objects[specs.Object](w, specs.ConfigMaps)
		own := func(owner, dependent specs.Object) {
			ref := metav1.NewControllerRef(owner, specs.ConfigMaps.GroupVersionKind)
			change(w, dependent, func(obj specs.Object, _ *specs.Marks) { obj.SetOwnerReferences([]metav1.OwnerReference{*ref}) })
		}
		for i, owner := range cycle {
			own(owner, cycle[(i+1)%length])
		}
		own(cycle[length-1], w.pods()[0])

		foreground := rollout.Deletion{Propagation: metav1.DeletePropagationForeground}
		rollout.Perform(w, rollout.Delete(w, w.records[specs.KeyOf(cycle[0])], foreground, w.now))
		w.settle()
		equal(w, "owners left while the pod stops", w.Count(specs.ConfigMaps), length)
		w.finish()
		equal(w, "objects left", len(w.records), 0)
	}
}

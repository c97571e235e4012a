package rollout_test

import (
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

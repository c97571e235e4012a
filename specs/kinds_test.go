package specs

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestOtherKindsHasExactlyTheKindsThatUsersCannotWrite(t *testing.T) {
	for _, kind := range Kinds() {
		switch _, listed := otherKinds[kind.Kind]; {
		case listed && !kind.Internal:
			t.Errorf("%s is in the table of kinds, so remove its row from otherKinds", kind.Kind)
		case !listed && kind.Internal:
			t.Errorf("%s is internal, so otherKinds must say what apply does with it", kind.Kind)
		}
	}
}

func TestTheTableOfKindsTakesPrecedenceOverOtherKinds(t *testing.T) {
	otherKinds[Deployments.Kind] = otherWorkload
	t.Cleanup(func() { delete(otherKinds, Deployments.Kind) })
	kind, _, err := classify(metav1.TypeMeta{APIVersion: "apps/v1", Kind: "Deployment"})
	if kind != Deployments || err != nil {
		t.Errorf("got %v and %v, want Deployments", kind, err)
	}
}

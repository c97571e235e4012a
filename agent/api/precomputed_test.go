package api

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"berth/specs"
)

func TestAPrecomputedEditIsMadeAgainOnlyForAnotherObject(t *testing.T) {
	calls := 0
	read, replaced := new(corev1.Pod), new(corev1.Pod)
	edit := precomputed(func(stored specs.Object) (specs.Object, error) {
		calls++
		return stored, nil
	}, read)
	if got, _ := edit(read); got != read || calls != 1 {
		t.Errorf("the same object: %d calls", calls)
	}
	if got, _ := edit(replaced); got != replaced {
		t.Error("a write since the edit would be lost")
	}
}

package diagnose

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"berth/cmd/berth/internal/clitest"
	"berth/specs"
)

func TestOnlyTheLatestEventOfADeletedClaimCounts(t *testing.T) {
	claim := clitest.Object(t, specs.Claims, `metadata: {name: data, uid: this, deletionTimestamp: "2026-01-01T00:00:00Z"}`).(*corev1.PersistentVolumeClaim)
	failed := clitest.Object(t, specs.Events, `{metadata: {resourceVersion: "9"}, involvedObject: {uid: this}, reason: VolumeFailedDelete, message: busy}`)
	later := clitest.Object(t, specs.Events, `{metadata: {resourceVersion: "10"}, involvedObject: {uid: this}, reason: Other}`)
	foreign := clitest.Object(t, specs.Events, `{metadata: {resourceVersion: "11"}, involvedObject: {uid: that}, reason: VolumeFailedDelete}`)
	problems := func(events ...specs.Object) string {
		return fmt.Sprint(Storage{Events: SortEvents(events)}.Problems(claim))
	}
	clitest.Equal(t, problems(foreign, failed), "[deleted, but it cannot be removed yet: busy]")
	clitest.Equal(t, problems(later, failed), "[]")
	clitest.Equal(t, problems(foreign), "[]")
}

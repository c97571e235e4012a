package diagnose

import (
	"context"
	"net"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"

	"berth/agent/client"
	"berth/agent/pod"
	"berth/cmd/berth/internal/clitest"
	"berth/cmd/berth/internal/workload"
	"berth/specs"
)

func TestTheListOfImagesIsNotWaitedForLong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		silent := client.New(func(context.Context) (net.Conn, error) {
			conn, _ := net.Pipe()
			return conn, nil
		})
		began := time.Now()
		images := NodeImages(t.Context(), silent)
		if waited := time.Since(began); len(images) > 0 || waited != time.Second {
			t.Errorf("got %v after %v", images, waited)
		}
	})
}

func TestTheAdviceForAnOutdatedPodDependsOnItsOwner(t *testing.T) {
	running := clitest.Object(t, specs.Pods, `{metadata: {name: p}, status: {containerStatuses: [{image: "a:1", imageID: "a@sha256:old"}]}}`)
	images := []pod.Image{{Name: "docker.io/library/a:1", Digest: "sha256:new"}}
	for root, want := range map[specs.Object]string{
		running: "; replace it with 'berth delete pod p', then apply its manifest again",
		clitest.Object(t, specs.ReplicaSets, `metadata: {name: r}`): " in 1 pod(s); replace them one at a time, beginning with 'berth delete pod p'",
		clitest.Object(t, specs.Deployments, `metadata: {name: d}`): " in 1 pod(s); roll them with 'berth rollout restart deployment/d'",
	} {
		found := FindOutdated(images, []*workload.Tree{{Root: root, Pods: []*corev1.Pod{running.(*corev1.Pod)}}})
		clitest.Equal(t, found[0].Message(), "runs an older build of a:1 (sha256:old)"+want)
	}
}

package follow

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth/agent/agenttest"
	"berth/agent/client"
	"berth/agent/pod"
	"berth/cmd/berth/internal/clitest"
	"berth/cmd/berth/internal/target"
	"berth/specs"
)

func TestLogsFollowARolloutAndARestart(t *testing.T) {
	clitest.OnNode(t, func(t *testing.T, node clitest.Node) {
		web := node.Apply(clitest.Web, strings.NewReplacer("web", "other", "app:v1", "app:v9").Replace(clitest.Web))
		var out strings.Builder
		logs := Logs{
			Agent: node.Client, Workload: web, Namespace: corev1.NamespaceDefault,
			Containers: target.ContainerNames, Options: client.LogOptions{Follow: true, Tail: 1}, Out: &out,
		}
		ended := make(chan error)
		go func() { ended <- logs.Run(t.Context()) }()
		time.Sleep(time.Second)

		node.Apply(strings.Replace(clitest.Web, "app:v1", "app:v2", 1))
		var id string
		node.Runtime.Do(func(w *agenttest.World) {
			for _, c := range w.Containers {
				if c.State == pod.Running && c.Config.Image == "example.com/app:v2" {
					id = c.ID
				}
			}
		})
		node.Runtime.Change(id, func(c *agenttest.Container) { c.Exit(1) })
		time.Sleep(time.Minute)
		clitest.Must(t, node.Client.Delete(t.Context(), specs.KeyOf(web), metav1.DeleteOptions{}))
		clitest.Must(t, <-ended)

		for text, want := range map[string]int{
			"v1 started": 0, "v9 started": 0, "/app] example.com/app:v2 started\n": 3,
			"attempt 0": 4, "attempt 1": 1, "[pod/web-": 8,
		} {
			if got := strings.Count(out.String(), text); got != want {
				t.Errorf("%q is there %d times, want %d:\n%s", text, got, want, &out)
			}
		}
	})
}

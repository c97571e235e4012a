package describe

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"berth/cmd/berth/internal/clitest"
	"berth/cmd/berth/internal/human"
	"berth/specs"
)

func TestTheNodeAddsUpThePodsThatHaveNotEnded(t *testing.T) {
	pod := func(name, phase, resources string) specs.Object {
		return clitest.Object(t, specs.Pods, `{metadata: {name: `+name+`, namespace: shop}, status: {phase: `+phase+`},
			spec: {containers: [{name: app, image: app, resources: {`+resources+`}}]}}`)
	}
	var out strings.Builder
	aligned(&out, func(w writer) {
		w.allocation(corev1.ResourceList{"cpu": resource.MustParse("2"), "memory": resource.MustParse("1Gi")}, []specs.Object{
			pod("web", "Running", "requests: {cpu: 580m, memory: 64Mi}, limits: {memory: 1Gi}"),
			pod("db", "Pending", "limits: {cpu: 1, memory: 512Mi}"),
			pod("done", "Succeeded", "limits: {cpu: 1, memory: 512Mi}"),
		})
	})
	clitest.Equal(t, human.OneLine(out.String()), human.OneLine(`
		Non-terminated Pods:
		  Namespace Name CPU Requests CPU Limits Memory Requests Memory Limits Age
		  --------- ---- ------------ ---------- --------------- ------------- ---
		  shop      web  580m (29%)   0 (0%)     64Mi (6%)       1Gi (100%)    <unknown>
		  shop      db   1 (50%)      1 (50%)    512Mi (50%)     512Mi (50%)   <unknown>
		Allocated resources:
		  Resource Requests    Limits
		  -------- --------    ------
		  cpu      1580m (79%) 1 (50%)
		  memory   576Mi (56%) 1536Mi (150%)`))
}

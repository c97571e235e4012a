package export

import (
	"fmt"
	"slices"
	"testing"

	"berth/cmd/berth/internal/clitest"
	"berth/specs"
)

func TestEveryKindThatCanBeAppliedIsExported(t *testing.T) {
	for _, kind := range specs.Kinds() {
		if slices.Contains(kindsInOrder(), kind) == kind.Internal {
			t.Errorf("%s: internal is %v, and so is exported", kind.Kind, kind.Internal)
		}
	}
}

// A new kind may come anywhere between these.
func TestTheOrderOfKinds(t *testing.T) {
	want := []*specs.Kind{
		specs.Namespaces, specs.ConfigMaps, specs.Secrets, specs.Volumes, specs.Claims, specs.Services,
		specs.Deployments, specs.CloneSets, specs.ReplicaSets, specs.ReplicationControllers, specs.Pods,
	}
	got := slices.DeleteFunc(kindsInOrder(), func(kind *specs.Kind) bool { return !slices.Contains(want, kind) })
	for i := range want {
		clitest.Equal(t, got[i].Kind, want[i].Kind)
	}
}

func TestAServiceLosesItsAddressAndKeepsAChosenPort(t *testing.T) {
	text, needs, err := Manifest(clitest.Object(t, specs.Services, `{metadata: {name: web, uid: u},
		spec: {type: NodePort, clusterIP: 10.96.0.9, ports: [{port: 80, nodePort: 8080}]}}`))
	clitest.Must(t, err)
	clitest.Equal(t, fmt.Sprint(needs), "[most clusters refuse the node port 8080]")
	clitest.Equal(t, string(text), `apiVersion: v1
kind: Service
metadata:
  name: web
spec:
  ports:
  - nodePort: 8080
    port: 80
    targetPort: 80
  type: NodePort
`)
}

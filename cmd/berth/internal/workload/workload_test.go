package workload

import (
	"fmt"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth/cmd/berth/internal/clitest"
	"berth/specs"
)

func TestTreesFollowReferencesInAnyOrderAndToAnyDepth(t *testing.T) {
	var objects []specs.Object
	add := func(kind *specs.Kind, name string, ownerKind *specs.Kind, owner string) {
		obj := kind.New()
		obj.SetName(name)
		if ownerKind != nil {
			obj.SetOwnerReferences([]metav1.OwnerReference{{APIVersion: ownerKind.APIVersion(), Kind: ownerKind.Kind, Name: owner, Controller: new(true)}})
		}
		objects = append(objects, obj)
	}
	add(specs.Pods, "deep", specs.ReplicaSets, "set")
	add(specs.ReplicaSets, "set", specs.Deployments, "middle")
	add(specs.Deployments, "middle", specs.CloneSets, "top")
	add(specs.CloneSets, "top", nil, "")
	add(specs.Pods, "orphan", specs.ReplicaSets, "gone")
	add(specs.ReplicaSets, "a", specs.ReplicaSets, "b")
	add(specs.ReplicaSets, "b", specs.ReplicaSets, "a")
	add(specs.Pods, "under-cycle", specs.ReplicaSets, "b")
	var got []string
	for _, tree := range Trees(objects) {
		got = append(got, tree.Root.GetName()+":")
		for _, pod := range tree.Pods {
			got = append(got, pod.Name)
		}
	}
	clitest.Equal(t, strings.Join(got, " "), "top: deep orphan: orphan a: b: under-cycle")
}

func TestPodsAreFoundWithoutASelector(t *testing.T) {
	clitest.OnNode(t, func(t *testing.T, node clitest.Node) {
		web := node.Apply(clitest.Web, strings.ReplaceAll(clitest.Web, "web", "other"))
		pods, err := controlledPods(t.Context(), node.Client, web)
		clitest.Must(t, err)
		clitest.Equal(t, CountPods(pods), PodStates{Ready: 2})
		for _, pod := range pods {
			clitest.Equal(t, pod.Labels["app"], "web")
		}
	})
}

func TestHistoryAndProgress(t *testing.T) {
	clitest.OnNode(t, func(t *testing.T, node clitest.Node) {
		node.Apply(clitest.Web)
		web := node.Apply(strings.Replace(clitest.Web, "app:v1", "app:v2", 1))
		previous, err := Release(t.Context(), node.Client, web, 0)
		clitest.Must(t, err)
		clitest.Equal(t, previous.Template.Spec.Containers[0].Image, "example.com/app:v1")
		message, done, err := Progress(t.Context(), node.Client, web, 2)
		clitest.Must(t, err)
		clitest.Equal(t, fmt.Sprint(message, " ", done), `deployment "web" successfully rolled out true`)
		clitest.Equal(t, Condition(web, "Available").Status, metav1.ConditionTrue)
	})
}

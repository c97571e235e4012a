package target

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"berth/cmd/berth/internal/clitest"
	"berth/specs"
)

func TestParse(t *testing.T) {
	inShop := Options{Namespace: "shop"}
	for _, c := range []struct {
		line    string
		options Options
		want    string
	}{
		{"deploy/a po/b", inShop, "deployments/shop/a pods/shop/b"},
		{"cm,secret a", inShop, "configmaps/shop/a secrets/shop/a"},
		{"pods", Options{Namespace: "shop", Labels: "app=a"}, "all pods in shop with app=a"},
		{"pods/a b", inShop, `"b" needs its type too, as in "pods/a"`},
		{"pods/..", inShop, "give either TYPE NAME... or TYPE/NAME..., with no name left empty"},
		{"pods a", Options{}, "a resource cannot be retrieved by name across all namespaces"},
		{"pods a", Options{Namespace: "shop", All: true}, "name cannot be provided when a selector or --all is specified"},
	} {
		set, err := Parse(strings.Fields(c.line), c.options)
		var got []string
		for _, key := range set.Keys {
			got = append(got, key.String())
		}
		for _, q := range set.Queries {
			got = append(got, fmt.Sprintf("all %s in %s with %s", q.Kind.Resource, q.Namespace, q.Labels))
		}
		if err != nil {
			got = []string{err.Error()}
		}
		clitest.Equal(t, strings.Join(got, " "), c.want)
	}
}

func TestFetchReturnsWhatExistsBesideTheError(t *testing.T) {
	clitest.OnNode(t, func(t *testing.T, node clitest.Node) {
		web := node.Apply(clitest.Web)
		set := Set{Keys: []specs.Key{specs.Pods.Key("default", "absent"), specs.KeyOf(web)}}
		objects, err := set.Fetch(t.Context(), node.Client, false)
		clitest.Equal(t, fmt.Sprint(len(objects), err), `1 pods "absent" not found`)
		_, err = set.Fetch(t.Context(), node.Client, true)
		clitest.Must(t, err)

		pod, among, err := Pod(t.Context(), node.Client, web)
		clitest.Must(t, err)
		clitest.Equal(t, fmt.Sprint(pod.Labels["app"], " ", among), "web 2")
	})
}

func TestDefaultContainer(t *testing.T) {
	pod := clitest.Object(t, specs.Pods, `spec: {initContainers: [{name: setup}], containers: [{name: a}, {name: b}]}`).(*corev1.Pod)
	name, notice := DefaultContainer(pod)
	clitest.Equal(t, name+"|"+notice, `a|Defaulted container "a" out of: a, b, setup (init)`)
	pod.Annotations = map[string]string{defaultContainerAnnotation: "b"}
	name, notice = DefaultContainer(pod)
	clitest.Equal(t, name+"|"+notice, "b|")
}

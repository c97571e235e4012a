package human

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth/agent/api"
)

func TestFormats(t *testing.T) {
	inShop := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "a"}}
	inDefault := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "a"}}
	spec := &corev1.PodSpec{Containers: []corev1.Container{{Image: "example.com/a:1"}, {Image: "a:1"}, {Image: "b"}}}
	for _, c := range []struct{ got, want string }{
		{Count(0, "pod"), "0 pods"},
		{Count(1, "pod"), "1 pod"},
		{OneLine(" a\n\tb "), "a b"},
		{NamespacedRef(inShop), "pod/a -n shop"},
		{NamespacedRef(inDefault), "pod/a"},
		{Mebibytes(0), "0Mi"},
		{Mebibytes(1<<20 + 1), "2Mi"},
		{ShortImages(spec), "a:1,b"},
		{Pull(api.Pull{Name: "a"}), "pulling a"},
		{Pull(api.Pull{Name: "a", Done: 1000, Total: 1_500_000}), "pulling 1kB of 1.5MB  a"},
	} {
		if c.got != c.want {
			t.Errorf("got %q, want %q", c.got, c.want)
		}
	}
}

package folder

import (
	"strings"
	"testing"

	"berth/specs"
	"berth/store"
)

func hook(name, value, events string) string {
	return strings.Replace(configMap(name, value), "}", ", annotations: {helm.sh/hook: '"+events+"'}}", 1)
}

func TestOnlyTheHooksOfAnInstallAreApplied(t *testing.T) {
	onNode(t, func(n *node) {
		n.write("etc/manifests/a.yaml", hook("a", "1", "pre-install")+hook("b", "1", "pre-delete"))
		n.write("etc/manifests/tests/c.yaml", hook("c", "1", "test"))
		n.start()
		n.want("default/a=1")
		n.wantProblems()
	})
}

func TestAHookThatAnEarlierReleaseAppliedStays(t *testing.T) {
	onNode(t, func(n *node) {
		n.write("etc/manifests/a.yaml", configMap("a", "1")+configMap("b", "1"))
		n.start()
		n.upgrade()
		key := specs.ConfigMaps.Key("default", "b")
		n.must(n.store.Update(func(tx *store.Tx) error {
			record, _ := tx.Get(key)
			record.Object = specs.Copy(record.Object)
			record.Object.SetAnnotations(map[string]string{"helm.sh/hook": "test"})
			tx.Put(record)
			return nil
		}))
		before, _ := n.store.Get(key)
		n.write("etc/manifests/a.yaml", configMap("a", "1")+hook("b", "1", "test"))
		n.start()
		n.want("default/a=1", "default/b=1")
		n.wantProblems()
		if after, _ := n.store.Get(key); !specs.Equal(after.Object, before.Object) {
			t.Errorf("the hook has become %v", after.Object)
		}

		n.write("etc/manifests/a.yaml", configMap("a", "1"))
		n.want("default/a=1")
	})
}

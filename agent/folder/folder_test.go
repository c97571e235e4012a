package folder

import (
	"fmt"
	"os"
	"slices"
	"testing"
)

func TestSkipUnsupported(t *testing.T) {
	onNode(t, func(n *node) {
		const job = "---\n{apiVersion: apps.kruise.io/v1alpha1, kind: BroadcastJob, metadata: {name: j}}"
		n.write("etc/manifests/a.yaml", configMap("a", "1")+job)
		n.start()
		n.want()
		n.wantProblems(`BadManifest: etc/manifests/a.yaml: BroadcastJob "j": .* --skip-unsupported .*`)
		n.configure = func(f *Follower) { f.SkipUnsupported = true }
		n.start()
		n.want("default/a=1")
		n.wantProblems()
	})
}

func TestOnlyWhatIsWrongNowIsAProblem(t *testing.T) {
	onNode(t, func(n *node) {
		n.write("etc/manifests/a.yaml", "[")
		n.write("etc/manifests/b.yaml", "")
		n.start()
		n.wantProblems("BadManifest: etc/manifests/a.yaml: .*",
			"BadManifest: etc/manifests/b.yaml: it has no manifest.*")
		n.write("etc/manifests/a.yaml", configMap("a", "1"))
		n.want("default/a=1")
		n.wantProblems("BadManifest: etc/manifests/b.yaml: .*")
		n.remove("etc/manifests/b.yaml")
		n.settle()
		n.wantProblems()
	})
}

func TestWarnAloneWillDo(t *testing.T) {
	onNode(t, func(n *node) {
		var reasons []string
		n.configure = func(f *Follower) {
			f.Event, f.SetProblem = nil, nil
			f.Warn = func(reason, _ string) { reasons = append(reasons, reason) }
		}
		n.write("etc/manifests/a.yaml", configMap("a", "1"))
		n.write("etc/manifests/b.yaml", "[")
		n.start()
		n.remove("etc/manifests/a.yaml")
		n.remove("etc/manifests/b.yaml")
		n.want()
		n.stop()
		if got := slices.Compact(reasons); !slices.Equal(got, []string{"BadManifest", "Pruned"}) {
			t.Errorf("got the warnings %v", got)
		}
	})
}

func TestASymlinkToAParentIsReportedAndNotFollowed(t *testing.T) {
	onNode(t, func(n *node) {
		n.write("etc/manifests/sub/web.yaml", configMap("web", "1"))
		for _, name := range []string{"a", "b", "sub/up"} {
			n.must(os.Symlink(n.path("etc/manifests"), n.path("etc/manifests/"+name)))
		}
		n.start()
		n.want("default/web=1")
		const loop = "BadManifest: etc/manifests/%s: too many levels of symbolic links"
		n.wantProblems(fmt.Sprintf(loop, "a"), fmt.Sprintf(loop, "b"), fmt.Sprintf(loop, "sub/up"))
	})
}

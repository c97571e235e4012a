package folder

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"berth/specs"
	"berth/store"
)

// tool is a real kustomize or kubectl, which a test can install as the only program on PATH.
type tool struct {
	t          *testing.T
	real, path string
}

func needTool(t *testing.T) tool {
	for _, name := range []string{"kustomize", "kubectl"} {
		if path, err := exec.LookPath(name); err == nil {
			bin := t.TempDir()
			t.Setenv("PATH", bin)
			return tool{t, path, filepath.Join(bin, name)}
		}
	}
	t.Skip("left out, because neither kustomize nor kubectl is on PATH")
	return tool{}
}

func (k tool) install() tool {
	script := fmt.Sprintf("#!/bin/sh\necho >>\"$0.runs\"\nexec %q \"$@\"\n", k.real)
	if err := os.WriteFile(k.path, []byte(script), 0o700); err != nil {
		k.t.Fatal(err)
	}
	return k
}

func (k tool) wantRuns(want int) {
	k.t.Helper()
	runs, _ := os.ReadFile(k.path + ".runs")
	if len(runs) != want {
		k.t.Fatalf("the tool has run %d times, want %d", len(runs), want)
	}
}

const overlay = "namespace: lab\nresources: [../../base]\n"

func (n *node) writeBase() {
	n.write("etc/manifests/base/a.yaml", configMap("a", "1"))
	n.write("etc/manifests/base/kustomization.yml", "resources: [a.yaml]")
}

func TestATreeWaitsForItsTool(t *testing.T) {
	k := needTool(t)
	onNode(t, func(n *node) {
		n.writeBase()
		n.write("etc/manifests/Kustomization", "namespace: lab\nresources: [base]")
		n.write("etc/manifests/unlisted.yaml", configMap("unlisted", "1"))
		n.start()
		n.want()
		n.wantProblems("BadManifest: etc/manifests: a kustomization needs kustomize or kubectl .*")
		k.install()
		n.want("lab/a=1")
		n.wantProblems()

		n.must(os.Remove(k.path))
		n.start()
		n.want("lab/a=1")
	})
}

func TestOnlyTreesThatNothingRefersToAreApplied(t *testing.T) {
	k := needTool(t).install()
	onNode(t, func(n *node) {
		component := func(name string) {
			n.write("etc/manifests/components/"+name+"/c.yaml", configMap(name, "1"))
			n.write("etc/manifests/components/"+name+"/kustomization.yaml",
				"{apiVersion: kustomize.config.k8s.io/v1alpha1, kind: Component, resources: [c.yaml]}")
		}
		n.writeBase()
		component("used")
		component("unused")
		n.write("etc/manifests/overlays/lab/kustomization.yaml", overlay+"components: [../../components/used]")
		n.write("etc/manifests/plain.yaml", configMap("plain", "1"))
		n.start()
		n.want("default/plain=1", "lab/a=1", "lab/used=1")
		n.wantProblems()
		k.wantRuns(1)

		n.write("etc/manifests/base/a.yaml", configMap("b", "1"))
		n.want("default/plain=1", "lab/b=1", "lab/used=1")
	})
}

func TestATreeIsRenderedWhenAnInputChangesAndOnlyThen(t *testing.T) {
	k := needTool(t).install()
	onNode(t, func(n *node) {
		n.write("outside/.env", "v=1")
		n.write("outside/kustomization.yaml",
			"configMapGenerator: [{name: a, envs: [.env], options: {disableNameSuffixHash: true}}]")
		n.write("etc/manifests/app/kustomization.yaml", "resources: [../../../outside]")
		n.start()
		n.write("etc/manifests/app/README.md", "not an input")
		n.write("etc/manifests/broken.yaml", "[") // which has the folder read again and again
		n.want("default/a=1")
		k.wantRuns(1)

		n.write("outside/.env", "v=2")
		n.want("default/a=2")
		k.wantRuns(2)

		n.remove("outside/.env")
		n.want("default/a=2")
		k.wantRuns(3)
		time.Sleep(3 * time.Minute)
		k.wantRuns(5) // after one minute, and after two more
		n.write("outside/.env", "v=3")
		n.want("default/a=3")
	})
}

func TestABrokenOverlayNeitherRemovesNorExposesItsBase(t *testing.T) {
	needTool(t).install()
	for name, test := range map[string]struct{ file, text, problem string }{
		"not YAML":       {"overlays/lab/kustomization.yaml", "resources: [", "cannot render the kustomization"},
		"cut short":      {"overlays/lab/kustomization.yaml", "namespace: lab", "renders no manifest"},
		"misspelt":       {"overlays/lab/kustomization.yaml", "resources: [../../bsae]", "bsae"},
		"a cycle":        {"base/kustomization.yml", "resources: [../overlays/lab]", "includes itself"},
		"invalid":        {"base/a.yaml", strings.Replace(configMap("a", "2"), " data", " dtaa", 1), "dtaa"},
		"an empty file":  {"base/a.yaml", "", "base/a.yaml: it is empty"},
		"the base alone": {"base/kustomization.yml", "", "cannot render the kustomization"},
	} {
		t.Run(name, func(t *testing.T) {
			onNode(t, func(n *node) {
				n.writeBase()
				n.write("etc/manifests/overlays/lab/kustomization.yaml", overlay)
				n.start()
				n.write("etc/manifests/"+test.file, test.text)
				n.write("etc/manifests/plain.yaml", configMap("plain", "1"))
				n.want("default/plain=1", "lab/a=1")
				n.wantProblems("(?s)BadManifest: .*" + test.problem + ".*")
			})
		})
	}
}

func TestAnOverlayThatWasNeverValidDoesNotExposeItsBase(t *testing.T) {
	needTool(t).install()
	for _, text := range []string{"", "resources: [../../base", "resources: [../../bsae]"} {
		onNode(t, func(n *node) {
			n.writeBase()
			n.write("etc/manifests/overlays/lab/kustomization.yaml", text)
			n.start()
			n.want()
			n.wantProblems(
				"BadManifest: etc/manifests/base: it is not applied until etc/manifests/overlays/lab is valid.*",
				"BadManifest: etc/manifests/overlays/lab: .* cannot render .*")
		})
	}
}

func TestABrokenTreeHoldsUpNoOther(t *testing.T) {
	needTool(t).install()
	onNode(t, func(n *node) {
		n.writeBase()
		n.write("etc/manifests/other/kustomization.yaml", "resources: [missing.yaml]")
		n.start()
		n.want("default/a=1")
		n.wantProblems("BadManifest: etc/manifests/other: .*missing.yaml.*")
	})
}

func TestATreeAtTheTopOfAnUnmountedDiskChangesNothing(t *testing.T) {
	needTool(t).install()
	onNode(t, func(n *node) {
		n.mount("etc/manifests", "one")
		n.writeBase()
		n.write("etc/manifests/kustomization.yaml", "resources: [base]")
		n.start()
		n.unmount("etc/manifests", "one")
		n.want("default/a=1")
		n.wantProblems("ManifestDiskMissing: The disk .*")
	})
}

func TestAnUpgradeReplacesWhatWasAppliedRaw(t *testing.T) {
	k := needTool(t)
	onNode(t, func(n *node) {
		n.write("etc/manifests/base/a.yaml", configMap("a", "1"))
		n.write("etc/manifests/base/unlisted.yaml", configMap("unlisted", "1"))
		n.start()
		n.upgrade()
		n.writeBase()
		n.write("etc/manifests/overlays/lab/kustomization.yaml", overlay)
		n.start()
		n.want("default/a=1", "default/unlisted=1")
		n.wantProblems("BadManifest: etc/manifests/overlays/lab: a kustomization needs .*")

		k.install()
		n.want("default/unlisted=1", "lab/a=1")
		n.wantProblems("ManifestDiskMissing: .*: configmaps/default/unlisted")
		n.must(n.store.Update(func(tx *store.Tx) error {
			tx.Remove(specs.ConfigMaps.Key("default", "unlisted"))
			return nil
		}))
		n.settle()
		n.wantProblems()
	})
}

func TestAnUnusedComponentHidesNoTree(t *testing.T) {
	needTool(t).install()
	onNode(t, func(n *node) {
		n.writeBase()
		n.start()
		n.write("etc/manifests/extra/kustomization.yaml", "apiVersion: kustomize.config.k8s.io/v1alpha1\nkind: Component\nresources: [../base]")
		n.want("default/a=1")
	})
}

func TestAnOverlayThatIsBrieflyMissingExposesNoBase(t *testing.T) {
	needTool(t).install()
	onNode(t, func(n *node) {
		n.writeBase()
		n.write("etc/manifests/overlays/lab/kustomization.yaml", overlay)
		n.start()
		n.remove("etc/manifests/overlays")
		time.Sleep(8 * time.Second)
		_, exposed := n.store.Get(specs.ConfigMaps.Key("default", "a"))
		if exposed {
			t.Error("the base was applied")
		}
		n.write("etc/manifests/overlays/lab/kustomization.yaml", overlay)
		n.want("lab/a=1")

		n.write("etc/manifests/other.yaml", "kind: [")
		n.remove("etc/manifests/overlays")
		n.want("lab/a=1")
		n.wantProblems("BadManifest: etc/manifests/base: it was a base, .*", "BadManifest: etc/manifests/other.yaml.*")
		n.remove("etc/manifests/other.yaml")
		n.want("default/a=1")
	})
}

func TestATreeThatWouldLeaveAUsedClaimBehindWaits(t *testing.T) {
	needTool(t).install()
	onNode(t, func(n *node) {
		const claim = "---\n{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, " +
			"spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}\n"
		n.write("etc/manifests/app/a.yaml", configMap("a", "1")+claim)
		n.start()
		n.upgrade()
		n.must(n.store.Update(func(tx *store.Tx) error {
			record, _ := tx.Get(specs.Claims.Key("default", "data"))
			record.Object, record.Admitted = specs.Copy(record.Object), 1
			tx.Put(record)
			return nil
		}))
		n.write("etc/manifests/app/kustomization.yaml", "namespace: lab\nresources: [a.yaml]")
		n.start()
		n.want("default/a=1")
		n.wantProblems("BadManifest: etc/manifests/app: it is not applied, because the claim default/data .*")

		message := n.problems[reasonBadManifest][0]
		n.write("etc/manifests/"+filepath.Base(message), "")
		n.want("lab/a=1")
		n.start()
		n.wantProblems()
	})
}

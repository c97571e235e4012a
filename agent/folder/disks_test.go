package folder

import (
	"os"
	"testing"
	"time"
)

// layouts says where a disk is mounted, and which of the folders on it is, or is in, the manifest folder.
var layouts = map[string]struct{ point, folder, link, target string }{
	"the folder":                {point: "etc/manifests", folder: "etc/manifests"},
	"a subfolder":               {point: "etc/manifests/site", folder: "etc/manifests/site"},
	"a parent":                  {point: "etc", folder: "etc/manifests"},
	"the folder's target":       {"mnt", "mnt/m", "etc/manifests", "../mnt/m"},
	"the target of a subfolder": {"mnt", "mnt/m", "etc/manifests/site", "../../mnt/m"},
}

func inEachLayout(t *testing.T, test func(n *node, point, folder string)) {
	for name, layout := range layouts {
		for _, stale := range []bool{false, true} {
			t.Run(name+map[bool]string{true: " over stale files"}[stale], func(t *testing.T) {
				t.Parallel()
				onNode(t, func(n *node) {
					if stale {
						n.write(layout.folder+"/a.yaml", configMap("a", "stale"))
					}
					n.mount(layout.point, "one")
					if layout.link != "" {
						n.link(layout.link, layout.target)
					}
					n.write(layout.folder+"/a.yaml", configMap("a", "1")+configMap("b", "1"))
					n.start()
					n.want("default/a=1", "default/b=1")
					test(n, layout.point, layout.folder)
				})
			})
		}
	}
}

func TestAnUnmountedDiskChangesNothing(t *testing.T) {
	inEachLayout(t, func(n *node, point, folder string) {
		n.unmount(point, "one")
		for range 2 {
			n.want("default/a=1", "default/b=1")
			n.wantProblems("ManifestDiskMissing: The disk with manifests at " + point + " is not mounted.*")
			n.start()
		}

		n.mount(point, "one")
		n.setMount(point, mount{Types: "ext4", ID: "another after each boot"})
		n.want("default/a=1", "default/b=1")
		n.wantProblems()
		n.remove(folder + "/a.yaml")
		n.want()
		n.wantProblems()
	})
}

func TestAnUpgradeWithTheDiskUnmountedRemovesNothing(t *testing.T) {
	inEachLayout(t, func(n *node, point, folder string) {
		n.upgrade()
		n.unmount(point, "one")
		a := "default/a=1"
		if _, err := os.Stat(n.path(folder + "/a.yaml")); err == nil {
			a = "default/a=stale" // nothing tells it from an edit
		}
		for range 2 {
			n.start()
			n.want(a, "default/b=1")
			n.wantProblems("(BadManifest: .*no such file or directory|ManifestDiskMissing: .*configmaps/default/b)")
		}

		n.mount(point, "one")
		n.want("default/a=1", "default/b=1")
		n.wantProblems()
		n.remove(folder + "/a.yaml")
		n.want()
	})
}

func TestTheOperatorCanMoveTheFolderOffItsDisk(t *testing.T) {
	inEachLayout(t, func(n *node, point, folder string) {
		n.unmount(point, "one")
		n.write(folder+"/a.yaml", configMap("a", "2"))
		n.want("default/a=1", "default/b=1")
		n.accept()
		n.want("default/a=2")
		n.wantProblems()

		n.mount(point, "one")
		n.want("default/a=1", "default/b=1")
		n.unmount(point, "one") // which shows the file that accepted the first move
		n.want("default/a=1", "default/b=1")
	})
}

func TestAnotherDiskInItsPlaceRemovesNothing(t *testing.T) {
	inEachLayout(t, func(n *node, point, folder string) {
		n.stop()
		n.unmount(point, "one")
		n.mount(point, "two")
		n.write(folder+"/c.yaml", configMap("c", "1"))
		for range 2 {
			n.start()
			n.want("default/a=1", "default/b=1", "default/c=1")
			n.wantProblems("ManifestDiskMissing: .*: configmaps/default/a, configmaps/default/b")
		}
		n.accept()
		n.want("default/c=1")
		n.wantProblems()
	})
}

func TestADiskThatHidesTheFolderRemovesNothing(t *testing.T) {
	onNode(t, func(n *node) {
		n.write("etc/manifests/a.yaml", configMap("a", "1"))
		n.start()
		n.mount("etc/manifests", "empty")
		n.want("default/a=1")
		n.wantProblems("ManifestDiskMissing: .*configmaps/default/a")
		n.unmount("etc/manifests", "empty")
		n.want("default/a=1")
		n.wantProblems()
	})
}

func TestOtherFilesAreAppliedWhileADiskIsUnmounted(t *testing.T) {
	onNode(t, func(n *node) {
		n.mount("etc/manifests/site", "one")
		n.write("etc/manifests/site/a.yaml", configMap("a", "site"))
		n.write("etc/manifests/defaults.yaml", configMap("a", "default")+configMap("b", "1"))
		n.start()
		n.unmount("etc/manifests/site", "one")
		n.remove("etc/manifests/site") // as an automounter does
		n.write("etc/manifests/defaults.yaml", configMap("a", "default")+configMap("b", "2"))
		n.want("default/a=site", "default/b=2")
	})
}

func TestACheckoutStillRemoves(t *testing.T) {
	onNode(t, func(n *node) {
		release := func(folder string, names ...string) {
			for _, name := range names {
				n.write(folder+"/"+name+".yaml", configMap(name, "1"))
			}
		}
		release("v1", "a", "b", "c", "d")
		n.link("etc/manifests", n.path("v1"))
		n.start()

		release("next", "a", "b", "c")
		n.remove("v1")
		n.must(os.Rename(n.path("next"), n.path("v1")))
		n.want("default/a=1", "default/b=1", "default/c=1")

		n.mount("v2", "two")
		release("v2", "a", "b")
		n.link("etc/manifests", n.path("v2"))
		n.want("default/a=1", "default/b=1")

		release("v3", "a")
		n.link("etc/manifests", n.path("v3"))
		n.unmount("v2", "two")
		n.want("default/a=1")
		n.wantProblems()
	})
}

func TestADanglingSymlinkMattersOnlyIfManifestsWereBehindIt(t *testing.T) {
	onNode(t, func(n *node) {
		n.write("site/a.yaml", configMap("a", "1"))
		n.link("etc/manifests/site", n.path("site"))
		n.link("etc/manifests/result", "nowhere")
		n.start()
		n.remove("site")
		n.want("default/a=1")
		n.wantProblems("BadManifest: etc/manifests/site: no such file or directory")
		n.remove("etc/manifests/site")
		n.want()
		n.wantProblems()
	})
}

func TestAnotherManifestDirRemovesNothingUnasked(t *testing.T) {
	onNode(t, func(n *node) {
		n.write("etc/manifests/a.yaml", configMap("a", "1"))
		n.start()
		n.write("other/b.yaml", configMap("b", "1"))
		n.configure = func(f *Follower) { f.Path = n.path("other") }
		n.start()
		n.want("default/a=1", "default/b=1")
		n.accept()
		n.want("default/b=1")
	})
}

func TestAFolderAtRestWritesNothing(t *testing.T) {
	onNode(t, func(n *node) {
		n.mount("etc/manifests", "one")
		n.write("etc/manifests/a.yaml", configMap("a", "1"))
		n.start()
		written := fingerprintOf(n.path("berth.db"))
		n.start()
		n.unmount("etc/manifests", "one")
		time.Sleep(time.Minute)
		if now := fingerprintOf(n.path("berth.db")); now != written {
			t.Errorf("the store was written: %s, then %s", written, now)
		}
	})
}

func TestADiskOfAnotherTypeIsAnotherDisk(t *testing.T) {
	onNode(t, func(n *node) {
		n.write("disks/a/a.yaml", configMap("a", "1")+configMap("b", "1"))
		n.write("disks/b/a.yaml", configMap("a", "2"))
		n.mount("etc/manifests", "a")
		n.start()
		n.unmount("etc/manifests", "a")
		n.mount("etc/manifests", "b")
		n.setMount("etc/manifests", mount{Types: "exfat", ID: "b"})
		n.want("default/a=2", "default/b=1")
	})
}

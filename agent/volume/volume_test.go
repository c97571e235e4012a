package volume_test

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"berth/agent/inputs"
	"berth/agent/volume"
	"berth/specs"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal(t *testing.T, what, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("%s:\n got %s\nwant %s", what, got, want)
	}
}

// noMounts leaves plain folders, and remembers what was to be bound last.
type noMounts struct{ bound string }

func (*noMounts) Tmpfs(string, int64) error { return nil }
func (*noMounts) Unmount(string) error      { return nil }

func (m *noMounts) Bind(source *os.File, _ string) (err error) {
	m.bound, err = os.Readlink(fmt.Sprint("/proc/self/fd/", source.Fd()))
	return err
}

// node has one pod with one volume.
type node struct {
	volume.Volumes
	t       *testing.T
	folder  string
	objects map[specs.Key]specs.Object
}

const uid = "uid"

func newNode(t *testing.T, mounter volume.Mounter, source, security string) *node {
	folder, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	n := &node{volume.Volumes{Disk: folder + "/disk", Memory: folder + "/memory", Claims: folder + "/claims", Mounter: mounter}, t, folder, map[specs.Key]specs.Object{}}
	n.put("Pod", "spec: {containers: [{name: a, image: a}], securityContext: {"+security+"}, volumes: [{name: v, "+source+"}]}").SetUID(uid)
	return n
}

// put stores an object named x, in which HERE stands for the node's folder.
func (n *node) put(kind, members string) specs.Object {
	n.t.Helper()
	var r specs.Reader
	r.Read("in", strings.NewReader("{apiVersion: v1, kind: "+kind+", metadata: {name: x}, "+strings.ReplaceAll(members, "HERE", n.folder)+"}"))
	must(n.t, r.Err())
	obj := r.Manifests[0].Object
	n.objects[specs.KeyOf(obj)] = obj
	return obj
}

func (n *node) try() (string, error) {
	pod := n.objects[specs.Pods.Key("default", "x")].(*corev1.Pod)
	get := func(key specs.Key) (specs.Record, bool) {
		return specs.Record{Object: n.objects[key]}, n.objects[key] != nil
	}
	return n.Prepare(inputs.Source{Pod: pod, Get: get}, pod.Spec.Volumes[0])
}

func (n *node) prepare() string {
	n.t.Helper()
	folder, err := n.try()
	must(n.t, err)
	return folder
}

// group is one that this user may give files to.
func group() int {
	if os.Getuid() == 0 {
		return 77
	}
	return os.Getgid()
}

func fsGroup() string { return fmt.Sprint("fsGroup: ", group()) }

// modes shows some files of a folder, and checks that they have a group.
func modes(t *testing.T, folder string, gid int, names ...string) string {
	t.Helper()
	for i, name := range names {
		info, err := os.Stat(filepath.Join(folder, name))
		must(t, err)
		equal(t, "the group of "+name, fmt.Sprint(info.Sys().(*syscall.Stat_t).Gid), fmt.Sprint(gid))
		names[i] = info.Mode().String()
	}
	return strings.Join(names, " ")
}

func content(path string) string {
	data, err := os.ReadFile(path)
	if err != nil {
		return "unreadable"
	}
	return string(data)
}

func entries(t *testing.T, folder string) string {
	t.Helper()
	all, err := fs.Glob(os.DirFS(folder), "*")
	must(t, err)
	return strings.Join(all, " ")
}

func TestModesDoNotDependOnTheUmask(t *testing.T) {
	defer syscall.Umask(syscall.Umask(0o077))
	const secret = "secret: {secretName: x, defaultMode: 0400, items: [{key: k, path: d/k}, {key: k, path: run, mode: 0755}]}"
	for security, want := range map[string]string{"": "dtrwxrwxrwx drwxr-xr-x -r-------- -rwxr-xr-x", fsGroup(): "dgtrwxrwxrwx dgrwxr-xr-x -r--r----- -rwxr-xr-x"} {
		n, gid := newNode(t, &noMounts{}, secret, security), os.Getgid()
		if security != "" {
			gid = group()
		}
		n.put("Secret", "stringData: {k: v}")
		equal(t, security, modes(t, n.prepare(), gid, ".", "d", "d/k", "run"), want)
	}
}

func TestAnEmptyDirKeepsWhatItsPodDid(t *testing.T) {
	for _, source := range []string{"emptyDir: {}", "ephemeral: {volumeClaimTemplate: {spec: {}}}"} {
		n := newNode(t, &noMounts{}, source, fsGroup())
		folder := n.prepare()
		_, err := n.SubPath(uid, "a", 0, folder, "x/y")
		must(t, err)
		equal(t, "new", modes(t, folder, group(), ".", "x", "x/y"), "dgrwxrwxrwx dgrwxrwxrwx dgrwxrwxrwx")
		must(t, os.Chmod(folder, 0o700))
		equal(t, "again", modes(t, n.prepare(), group(), "."), "drwx------")
	}
}

// sizes remembers the size of the last tmpfs.
type sizes struct {
	noMounts
	last int64
}

func (m *sizes) Tmpfs(_ string, size int64) error {
	m.last = size
	return nil
}

func TestTheSizeOfAnEmptyDirInMemory(t *testing.T) {
	limited := func(name, memory, more string) string {
		return fmt.Sprintf("{name: %s, image: a, resources: {limits: {memory: %s}}, %s}", name, memory, more)
	}
	two := "containers: [" + limited("a", "100", "") + ", " + limited("b", "20", "") + "]"
	sidecar := limited("s", "5", "restartPolicy: Always")
	for _, test := range []struct{ pod, sizeLimit, want string }{
		{"containers: [{name: a, image: a}]", "0", "1000"},
		{"containers: [{name: a, image: a}]", "5Ti", "1000"},
		{two, "50", "50"},
		{two, "500", "120"},
		{two + ", initContainers: [" + limited("i", "110", "") + ", " + sidecar + "]", "0", "125"},
		{two + ", initContainers: [" + sidecar + ", " + limited("i", "200", "") + "]", "0", "205"},
		{two + ", initContainers: [{name: i, image: a}]", "0", "1000"},
	} {
		mounter := &sizes{}
		n := newNode(t, mounter, "emptyDir: {}", "")
		pod := n.put("Pod", "spec: {"+test.pod+", volumes: [{name: v, emptyDir: {medium: Memory, sizeLimit: "+test.sizeLimit+"}}]}").(*corev1.Pod)
		host := inputs.Host{Capacity: corev1.ResourceList{"memory": resource.MustParse("1000")}}
		_, err := n.Prepare(inputs.Source{Pod: pod, Host: host}, pod.Spec.Volumes[0])
		must(t, err)
		equal(t, test.pod, fmt.Sprint(mounter.last), test.want)
	}
}

func TestProjectedFilesChangeTogether(t *testing.T) {
	n := newNode(t, &noMounts{}, "configMap: {name: x}", "")
	_, err := n.try()
	equal(t, "before it exists", fmt.Sprint(err), `configmap "x" not found`)
	n.put("ConfigMap", "data: {a: v, b: v, old: v}")
	folder := n.prepare()

	var reader sync.WaitGroup
	reader.Go(func() {
		for range 2000 {
			version, err := os.Readlink(folder + "/..data")
			a, b := content(filepath.Join(folder, version, "a")), content(filepath.Join(folder, version, "b"))
			if current, _ := os.Readlink(folder + "/..data"); err != nil || current == version && (a != b || a[0] != 'v') {
				t.Errorf("read %q and %q in %s: %v", a, b, version, err)
			}
		}
	})
	for i := range 100 {
		n.put("ConfigMap", fmt.Sprintf("data: {a: v%d, b: v%[1]d}", i))
		n.prepare()
	}
	reader.Wait()
	version, _ := os.Readlink(folder + "/..data")
	equal(t, "entries", strings.Replace(entries(t, folder), version+" ", "", 1), "..data a b")

	must(t, os.Remove(folder+"/a")) // as after a crash halfway
	must(t, os.Symlink("nothing", folder+"/..data_tmp"))
	n.put("ConfigMap", "data: {a: last}")
	n.prepare()
	delete(n.objects, specs.ConfigMaps.Key("default", "x"))
	equal(t, "repaired, and kept once its source has gone", content(n.prepare()+"/a"), "last")
}

// outside makes a folder that nothing in a volume may lead to, and checks at the end that it is as it was.
func (n *node) outside() string {
	folder := n.folder + "/outside"
	must(n.t, os.Mkdir(folder, 0o700))
	must(n.t, os.WriteFile(folder+"/file", []byte("private"), 0o600))
	n.t.Cleanup(func() {
		equal(n.t, "outside", entries(n.t, folder)+" "+content(folder+"/file")+" "+modes(n.t, folder, os.Getgid(), ".", "file"), "file private drwx------ -rw-------")
	})
	return folder
}

func TestASubPathStaysInItsVolume(t *testing.T) {
	mounter := &noMounts{}
	n := newNode(t, mounter, "emptyDir: {}", "")
	folder, outside := n.prepare(), n.outside()
	must(t, os.MkdirAll(folder+"/d/e", 0o755))
	must(t, syscall.Mkfifo(folder+"/fifo", 0o600))
	for link, target := range map[string]string{
		"absolute": outside, "relative": "../../../outside", "chain": "d/../relative", "dangling": "../../../outside/new", "d/up": "../..",
		"loop": "loop", "inner": "d/e", "d/e/back": "../../fifo",
	} {
		must(t, os.Symlink(target, filepath.Join(folder, link)))
	}
	for subPath := range strings.FieldsSeq(`absolute absolute/file absolute/new relative relative/ relative/file relative/new/er
		chain chain/file dangling dangling/new d/up d/up/v loop .. ../v d/../../v ` + outside) {
		if _, err := n.SubPath(uid, "a", 0, folder, subPath); err == nil {
			t.Errorf("%s led to %s", subPath, mounter.bound)
		}
	}
	for subPath, want := range map[string]string{".": "", "d/": "/d", "inner": "/d/e", "inner/new": "/d/e/new", "inner/back": "/fifo"} {
		_, err := n.SubPath(uid, "a", 0, folder, subPath)
		must(t, err)
		equal(t, subPath, mounter.bound, folder+want)
	}
	if err := volume.MakeMountPoint(folder, "relative/new", outside); err == nil {
		t.Error("a mount point was made through a symlink")
	}
}

func TestNoLinkLeadsAProjectedFileOutside(t *testing.T) {
	n := newNode(t, &noMounts{}, "configMap: {name: x, items: [{key: k, path: d/file}]}", fsGroup())
	n.put("ConfigMap", "data: {k: old}")
	folder, outside := n.prepare(), n.outside()
	version, _ := os.Readlink(folder + "/..data")
	n.put("ConfigMap", "data: {k: new}")
	n.prepare()
	for _, name := range []string{version, "..data", "..data_tmp", "other"} {
		must(t, os.RemoveAll(filepath.Join(folder, name)))
		must(t, os.Symlink(outside, filepath.Join(folder, name)))
	}
	n.put("ConfigMap", "data: {k: old}")
	equal(t, "the file", content(n.prepare()+"/d/file"), "old")
}

const (
	usesClaim = "persistentVolumeClaim: {claimName: x}"
	claimSpec = "spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}, %s}"
)

func TestFSGroupOnAClaim(t *testing.T) {
	for policy, want := range map[string]string{"Always": "dgrwxrwx--- -rwxrw----", "OnRootMismatch": "drwx------ -r-x------"} {
		n := newNode(t, &noMounts{}, usesClaim, fsGroup()+", fsGroupChangePolicy: "+policy)
		n.put("PersistentVolumeClaim", fmt.Sprintf(claimSpec, ""))
		folder := n.prepare()
		must(t, os.Mkdir(folder+"/d", 0o700))
		must(t, os.Chmod(folder+"/d", 0o700))
		must(t, os.WriteFile(folder+"/file", nil, 0o500))
		must(t, os.Symlink(n.outside(), folder+"/d/link"))
		must(t, os.Symlink("../../../outside/file", folder+"/link"))
		equal(t, "for the same pod", modes(t, n.prepare(), group(), "d", "file"), "drwx------ -r-x------")
		n.objects[specs.Pods.Key("default", "x")].SetUID("beside")
		equal(t, "for a pod beside it", modes(t, n.prepare(), group(), "d", "file"), "drwx------ -r-x------")
		must(t, errors.Join(os.RemoveAll(n.Memory+"/"+uid), os.RemoveAll(n.Memory+"/beside"))) // as their unmounts would
		n.objects[specs.Pods.Key("default", "x")].SetUID("next")
		equal(t, policy, modes(t, n.prepare(), group(), "d", "file"), want)
	}
}

func TestOnlyAClaimsOwnFolderIsDeleted(t *testing.T) {
	for spec, want := range map[string]string{"": "unreadable", "volumeName: x": "data"} {
		n := newNode(t, &noMounts{}, usesClaim, "")
		n.put("PersistentVolume", "spec: {accessModes: [ReadWriteOnce], capacity: {storage: 1Gi}, hostPath: {path: HERE/mine}}")
		claim := n.put("PersistentVolumeClaim", fmt.Sprintf(claimSpec, spec))
		folder := n.prepare()
		must(t, os.WriteFile(folder+"/file", []byte("data"), 0o600))
		must(t, os.Symlink(n.outside(), folder+"/link"))
		must(t, n.Remove(uid))
		equal(t, "after its pod", content(folder+"/file"), "data")
		must(t, n.RemoveClaim(claim.(*corev1.PersistentVolumeClaim)))
		equal(t, "after the claim with "+spec, content(folder+"/file"), want)
	}
}

func TestHostPathTypes(t *testing.T) {
	for source, want := range map[string]string{
		"HERE/a/b":                          "d---------",
		"HERE/a/b, type: DirectoryOrCreate": "d---------",
		"HERE/a, type: FileOrCreate":        "----------",
		"/dev/null, type: CharDevice":       "Dc---------",
		"/dev/null, type: BlockDevice":      "hostPath type check failed: /dev/null is not a block device",
		"HERE/a, type: Directory":           "hostPath type check failed: /a is not a directory",
		"HERE, type: FileOrCreate":          "hostPath type check failed:  is not a file",
	} {
		n := newNode(t, &noMounts{}, "hostPath: {path: "+source+"}", "")
		path, err := n.try()
		got := strings.ReplaceAll(fmt.Sprint(err), n.folder, "")
		if info, statErr := os.Stat(path); err == nil && statErr == nil {
			got = info.Mode().Type().String()
		}
		equal(t, source, got, want)
	}
}

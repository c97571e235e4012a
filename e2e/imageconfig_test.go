package e2e

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// importOddImage imports localhost/odd:v1, whose config has the kinds of values that real images have.
func (h *host) importOddImage() {
	h.Helper()
	var layer bytes.Buffer
	archive := tar.NewWriter(&layer)
	for _, file := range []struct {
		tar.Header
		text string
	}{
		{tar.Header{Name: "etc/passwd", Mode: 0o644}, "root:x:0:10::/:\napp:x:70:71::/:\nalias:x:70:72::/home:\n"},
		{tar.Header{Name: "etc/group", Mode: 0o644}, "staff:x:50:app\nother:x:60:alias\n"},
		{tar.Header{Name: "store/", Mode: 0o750, Uid: 70}, ""},
		{tar.Header{Name: "store/seed", Mode: 0o600, Uid: 70}, "kept"},
		{tar.Header{Name: "to-store", Typeflag: tar.TypeSymlink, Linkname: "/store"}, ""},
		{tar.Header{Name: "to-data", Typeflag: tar.TypeSymlink, Linkname: "/data/b"}, ""},
	} {
		file.Size = int64(len(file.text))
		h.must(archive.WriteHeader(&file.Header))
		_, err := archive.Write([]byte(file.text))
		h.must(err)
	}
	h.must(archive.Close())
	image, err := tarball.ImageFromPath(filepath.Join(buildDir, "images.tar"), new(name.MustParseReference("localhost/demo:v1").(name.Tag)))
	h.must(err)
	image, err = mutate.AppendLayers(image, static.NewLayer(layer.Bytes(), types.DockerUncompressedLayer))
	h.must(err)
	image, err = mutate.Config(image, v1.Config{
		Entrypoint: []string{""}, Cmd: []string{"/bin/app"}, User: "alias:nosuch", WorkingDir: "work/",
		Env: []string{"HOSTNAME=0.0.0.0", "A=1", "A=2", "BARE", "=x", "", "B=$(A)=y"},
		Volumes: map[string]struct{}{
			"to-store/": {}, "/missing": {}, "/": {}, "/bin/app": {}, "/data/a": {}, "/to-data": {},
		},
	})
	h.must(err)
	path := filepath.Join(h.folder, "odd.tar")
	h.must(tarball.WriteToFile(path, name.MustParseReference("localhost/odd:v1"), image))
	h.berth("image", "import", path)
}

func TestAnImagesConfig(t *testing.T) {
	onHost(t, func(h *host) {
		h.importOddImage()
		const odd = "image: 'localhost/odd:v1', " + httpProbe
		data := filepath.Dir(filepath.Dir(h.write("data/a/file", "of the pod")))
		h.write("data/b/file", "of the pod")
		h.deploy(
			barePod("odd", odd),
			barePod("root", odd+`, env: [{name: HOSTNAME, value: "::"}], volumeMounts: [{name: d, mountPath: /data}],
				securityContext: {runAsUser: 0, readOnlyRootFilesystem: true}`, "volumes: [{name: d, hostPath: {path: "+data+"}}]"),
			barePod("plain", httpServer))
		read := func(pod, path string) string { return h.getFrom(h.pod(pod), "/read?"+path) }
		env := func(pod string) string { return strings.ReplaceAll(read(pod, "/proc/self/environ"), "\x00", " ") }

		h.contains(env("odd"), "/bin HOSTNAME=0.0.0.0 A=2 B=$(A)=y ")
		h.contains(env("root"), " HOSTNAME=:: ")
		h.contains(env("plain"), " HOSTNAME=plain ")
		equal(h, "the working folder", h.getFrom(h.pod("odd"), "/link?/proc/self/cwd"), "/work")
		equal(h, "a user by name", h.processFields("odd", "Uid", "Gid", "Groups"), []string{"70 70 70 70", "72 72 72 72", "60 72"})
		equal(h, "root's group", h.processFields("root", "Gid"), []string{"10 10 10 10"})

		equal(h, "a volume's content", read("odd", "/store/seed"), "kept")
		h.getFrom(h.pod("odd"), "/touch?/store/new")
		h.denied("root", "/read?/store/new", "no such file")
		h.getFrom(h.pod("root"), "/touch?/missing/new")
		volumes := filepath.Join(os.Getenv("BERTH_STATE_DIR"), "image-volumes")
		equal(h, "files that are off the overlay", count(volumes+"/*/*/new"), 2)
		equal(h, "what volumes within a mount show", read("root", "/data/a/file")+", "+read("root", "/to-data/file"), "of the pod, of the pod")

		h.getFrom(h.pod("root"), "/touch?/etc/hosts")
		hosts := fmt.Sprintf("/proc/%d/root/etc/hosts", h.running()[idOf(h.pod("root"))])
		err := os.WriteFile(hosts, make([]byte, 17<<20), 0)
		equal(h, "whether /etc/hosts is bounded", errors.Is(err, syscall.ENOSPC), true)
		h.denied("root", "/touch?/etc/resolv.conf", "read-only file system")
		h.denied("root", "/touch?/etc/hostname", "read-only file system")

		h.berth("delete", "pods", "--all")
		h.awaitNoLeaks(0)
		equal(h, "volumes that are left", count(volumes+"/*"), 0)
	})
}

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	goruntime "runtime"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"

	"berth/internal/ociimage"
)

// savePlatforms writes a multi-platform image as "docker save" does: the index lists every architecture, and only
// one is in the archive. It returns the archive and the index's digest.
func (h *host) savePlatforms(name, version, saved string) (archive, digest string) {
	base, err := ociimage.Base(filepath.Join(buildDir, "app"))
	h.must(err)
	var index v1.ImageIndex = empty.Index
	var lacking []v1.Hash
	for _, arch := range []string{"386", "amd64", "arm", "arm64", "s390x"} {
		image, err := ociimage.Variant(base, v1.Config{Env: []string{"VERSION=" + version, "ARCH=" + arch}})
		h.must(err)
		platform := &v1.Platform{OS: "linux", Architecture: arch}
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: platform}})
		if manifest, _ := image.Digest(); arch != saved {
			lacking = append(lacking, manifest)
		}
	}
	folder, err := layout.Write(filepath.Join(h.folder, version), empty.Index)
	h.must(err)
	h.must(folder.AppendIndex(index, layout.WithAnnotations(map[string]string{"io.containerd.image.name": name})))
	for _, manifest := range lacking {
		h.must(folder.RemoveBlob(manifest))
	}
	archive = string(folder) + ".tar"
	h.run("tar", "-C", string(folder), "-cf", archive, ".")
	h.must(os.RemoveAll(string(folder)))
	hash, err := index.Digest()
	h.must(err)
	return archive, hash.String()
}

func TestMultiPlatformArchivesAndPinnedDigests(t *testing.T) {
	onHost(t, func(h *host) {
		const name = "registry.test/multi:latest"
		runs := 0
		versionOf := func(image string) string {
			runs++
			podName := fmt.Sprint("p", runs)
			h.deploy(barePod(podName, fmt.Sprintf("image: %q, %s", image, httpProbe)))
			return strings.Fields(h.getFrom(h.pod(podName), "/"))[0]
		}
		first, firstDigest := h.savePlatforms(name, "first", goruntime.GOARCH)
		h.berth("image", "import", first)
		foreign, _ := h.savePlatforms(name, "foreign", "s390x")
		h.contains(h.refused("image", "import", foreign), "the archive lacks that platform", "--platform linux/"+goruntime.GOARCH)

		h.apply(fmt.Sprintf(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: idle}, spec: {replicas: 0, selector: {matchLabels: {app: idle}},
  template: {metadata: {labels: {app: idle}}, spec: {containers: [{name: c, image: "%s@%s"}]}}}}`, name, firstDigest))
		h.contains(h.refused("image", "rm", name), "it is in use")
		equal(h, "the version by tag and digest", versionOf(name+"@"+firstDigest), "first")

		second, _ := h.savePlatforms(name, "second", goruntime.GOARCH)
		h.berth("image", "import", second)
		h.berth("image", "prune", "--all") // this collects containerd's garbage too
		h.berth("image", "import", second)
		equal(h, "the version by tag", versionOf(name), "second")
		equal(h, "the version by digest, after the tag has moved", versionOf(name+"@"+firstDigest), "first")

		h.apply(barePod("other", fmt.Sprintf("image: %q, imagePullPolicy: Never", "registry.test/other@"+firstDigest)))
		eventually(h, "another repository's pod", func() bool { return strings.Contains(h.berth("get", "pod", "other"), "ErrImageNeverPull") }, true)
	})
}

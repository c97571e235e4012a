package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"berth/agent/api"
	"berth/agent/client"
	"berth/internal/ociimage"
)

func TestALocalBuildIsRolledOutUnderTheSameTag(t *testing.T) {
	onHost(t, func(h *host) {
		base, err := ociimage.Base(filepath.Join(buildDir, "app"))
		h.must(err)
		importBuild := func(version string) {
			path := filepath.Join(h.folder, "build.tar")
			h.must(ociimage.WriteArchive(path, base, map[string]v1.Config{"localhost/demo:latest": {Env: []string{"VERSION=" + version}}}))
			archive, err := os.ReadFile(path)
			h.must(err)
			_, err = try(string(archive), berthPath(), "image", "import", "-")
			h.must(err)
		}
		versions := func() (all []string) {
			h.awaitPods("latest Ready", "latest Ready")
			for _, p := range h.pods() {
				all = append(all, strings.Fields(h.getFrom(p, "/"))[0])
			}
			return all
		}
		importBuild("first")
		h.deploy(deployment("web", "latest", 2)) // whose pull policy is Always, with no registry to pull from
		importBuild("second")
		equal(h, "versions after the import", versions(), []string{"first", "first"})
		h.berth("rollout", "restart", "deployment/web")
		h.berth("rollout", "status", "deployment/web")
		equal(h, "versions after the restart", versions(), []string{"second", "second"})
	})
}

func TestResourceUsageAndFailureReasons(t *testing.T) {
	onHost(t, func(h *host) {
		h.deploy(deployment("web", "v1", 1), barePod("seeded", `image: "localhost/demo:v1"`,
			`initContainers: [{name: seed, image: "localhost/demo:v1", args: [exit, "0"]}]`))
		equal(h, "the log of an init container", h.berth("logs", "seeded", "-c", "seed"), "exiting with 0\n")
		if top := h.berth("top", "--no-headers"); !regexp.MustCompile(`\Aseeded +\d+m +[1-9]\d?Mi\nweb-\S+ +\d+m +[1-9]\d?Mi\n\z`).MatchString(top) {
			h.Fatalf("top printed %q", top)
		}

		h.apply(strings.Replace(deployment("web", "v2", 1, "progressDeadlineSeconds: 1"), "name: app,", `name: app, args: [exit, "3"],`, 1))
		h.awaitPods("v1 Ready", "v1 Ready", "v2 CrashLoopBackOff")
		h.contains(h.refused("rollout", "status", "deployment/web"),
			"CrashLoopBackOff: container app exited with code 3", "    exiting with 3\n", "To go back: berth rollout undo deployment/web\n")

		r := h.startRegistry()
		agent := client.AtSocket("/run/berth/berth.sock")
		defer agent.Close()
		pulls := func() (begun []string) {
			all, err := agent.Pulls(h.Context())
			h.must(err)
			for _, pull := range all {
				begun = append(begun, fmt.Sprint(pull.Name, " has bytes: ", pull != api.Pull{Name: pull.Name}))
			}
			return begun
		}
		r.push("slow", "slow")
		r.stalling.Store(true)
		h.apply(barePod("slow", fmt.Sprintf("image: %q", r.name("slow"))))
		eventually(h, "pulls", pulls, []string{r.name("slow") + " has bytes: true"})
		h.contains(h.berth("status"), "TROUBLE", "pulling ", r.name("slow"))
		h.berth("delete", "pod", "slow")
		eventually(h, "pulls once no pod waits", pulls, nil)
	})
}

// Package e2e tests the built program with real containerd and runc. Each test
// runs on a throwaway host of its own. Without root or sudo, or without containerd,
// they fail. Only the one that needs Helm is skipped, if that is not on PATH.
package e2e

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"berth/internal/ociimage"
)

// buildDirVariable names the folder with the built binaries and images. It is set only on a throwaway host.
const buildDirVariable = "E2E_BUILT"

var buildDir = os.Getenv(buildDirVariable)

var (
	buildTo   = flag.String("build-to", "", "only build the binaries and images, into this folder")
	withCrun  = flag.Bool("crun", false, "make containers with crun alone")
	builtInto = flag.String("built", "", "use what -build-to has built in this folder, on a machine without Go")
)

func TestMain(m *testing.M) {
	if buildDir != "" {
		os.Exit(m.Run())
	}
	_ = flag.Set("test.parallel", "4") // the tests mostly wait; the command line overrides this
	flag.Parse()
	code, err := buildAndRun(m)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}

func buildAndRun(m *testing.M) (code int, err error) {
	if _, err := exec.LookPath("containerd"); err != nil {
		return 0, errors.New("these tests need containerd and runc; 'make test' installs them")
	}
	switch buildDir = cmp.Or(*buildTo, *builtInto); {
	case *buildTo != "":
		return 0, build()
	case *builtInto != "":
		return m.Run(), nil
	}
	buildDir, err = os.MkdirTemp("", "berth-e2e-")
	if err != nil {
		return 0, err
	}
	defer func() { _ = os.RemoveAll(buildDir) }()
	if err := build(); err != nil {
		return 0, err
	}
	return m.Run(), nil
}

func build() error {
	compile := exec.Command("go", "build", "-trimpath", "-ldflags=-s -w", "-o", buildDir, "berth/cmd/berth", "berth/demo/app")
	compile.Env = append(os.Environ(), "CGO_ENABLED=0")
	compile.Stderr = os.Stderr
	if err := errors.Join(compile.Run(), os.Chmod(buildDir, 0o755)); err != nil {
		return err
	}
	base, err := ociimage.Base(filepath.Join(buildDir, "app"))
	if err != nil {
		return err
	}
	images := map[string]v1.Config{
		"localhost/demo:broken": {Env: []string{"VERSION=broken", "BROKEN=1"}},
		"localhost/demo:volume": {Volumes: map[string]struct{}{"/tmp": {}, "/new/data": {}}},
		"localhost/demo:custom": {Env: []string{"VERSION=custom"}, User: "app", StopSignal: "SIGUSR1", Cmd: []string{"sleep"}},
	}
	for _, version := range []string{"v1", "v2", "v3"} {
		images["localhost/demo:"+version] = v1.Config{Env: []string{"VERSION=" + version}}
	}
	return ociimage.WriteArchive(filepath.Join(buildDir, "images.tar"), base, images)
}

// onBareHost runs a test again, as root on a throwaway host, where it calls test.
func onBareHost(t *testing.T, test func(*host)) {
	t.Helper()
	if os.Getenv(buildDirVariable) != "" {
		h := &host{T: t, folder: os.Getenv("BERTH_HOST_DIR"), address: "/run/containerd/containerd.sock"}
		defer h.showLogIfFailed()
		if *withCrun {
			h.useCrun()
		}
		test(h)
		return
	}
	t.Parallel()
	runOnNewHost(t)
}

// runOnNewHost runs a test again on a throwaway host, with some more variables.
func runOnNewHost(t *testing.T, variables ...string) {
	t.Helper()
	command := append([]string{"env", buildDirVariable + "=" + buildDir}, variables...)
	command = append(command, os.Args[0], "-test.v", "-test.timeout=0", "-test.run=^"+regexp.QuoteMeta(t.Name())+"$")
	flag.Visit(func(f *flag.Flag) {
		if !strings.HasPrefix(f.Name, "test.") {
			command = append(command, fmt.Sprintf("-%s=%s", f.Name, f.Value))
		}
	})
	var output strings.Builder
	cmd := exec.CommandContext(t.Context(), "../scripts/throwaway-host.sh", command...)
	cmd.Stdout = io.MultiWriter(&output, t.Output())
	cmd.Stderr = cmd.Stdout
	if err := cmd.Run(); err != nil || !strings.Contains(output.String(), "--- PASS: "+t.Name()) {
		t.Fatalf("it did not pass on its host: %v", err)
	}
}

// onHost is onBareHost with containerd, an agent and the images in place.
func onHost(t *testing.T, test func(*host)) {
	t.Helper()
	onBareHost(t, func(h *host) {
		h.startContainerd()
		h.startAgent()
		h.importImages()
		test(h)
	})
}

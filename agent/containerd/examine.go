package containerd

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/containerd/containerd/v2/client"
	"github.com/containerd/log"
)

// startTimeout is how long a containerd with no images may take to listen.
const startTimeout = 20 * time.Second

// Findings are what a containerd says about itself, and what it did when tried.
type Findings struct {
	Version string
	// SnapshotterFault is why the snapshotter cannot be used, or empty.
	SnapshotterFault string
	// SnapshotDir is where it unpacks images, or empty if it does not say.
	SnapshotDir string
	// ContainerFault is why a trial container could not be made, or empty.
	ContainerFault string
	// Crun is crun's path, if the agent would try it and runc has passed. CrunFault is its own ContainerFault.
	Crun, CrunFault string
}

// Examine asks the containerd at an address about itself, and has it make and remove a container.
func Examine(ctx context.Context, address, snapshotter string) (Findings, error) {
	_ = log.SetLevel("fatal") // the client logs what it also returns
	c, err := client.New(address, client.WithDefaultNamespace(trialNamespace),
		client.WithDefaultRuntime(runtimeName), client.WithTimeout(shortTimeout))
	if err != nil {
		return Findings{}, err
	}
	defer func() { _ = c.Close() }()
	found, err := introspect(ctx, c, snapshotter)
	if err != nil || found.SnapshotterFault != "" {
		return found, err
	}
	if err := tryContainer(ctx, c, snapshotter, ""); err != nil {
		found.ContainerFault = err.Error()
		return found, nil
	}
	found.Crun = findCrun(findCgroups("/"))
	if found.Crun == "" {
		return found, nil
	}
	if err := tryContainer(ctx, c, snapshotter, found.Crun); err != nil {
		found.CrunFault = err.Error()
	}
	return found, nil
}

// ExaminePrivate is Examine for a private containerd that is not running. It starts one in a temporary folder under
// parent, and removes it again.
func ExaminePrivate(ctx context.Context, parent, snapshotter string) (_ Findings, err error) {
	var p Private
	if p.StateDir, err = os.MkdirTemp(parent, "berth-doctor-"); err != nil {
		return Findings{}, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(p.StateDir)) }()
	if p.RunDir, err = os.MkdirTemp("/run", "berth-doctor-"); err != nil {
		return Findings{}, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(p.RunDir)) }()
	if shared := filepath.Dir(shimSockets); !exists(shared) { // shims use it, whatever their containerd's folders
		defer func() { _, _ = os.Remove(shimSockets), os.Remove(shared) }()
	}
	if _, err := p.start(); err != nil {
		return Findings{}, err
	}
	defer func() { err = errors.Join(err, p.Stop(context.WithoutCancel(ctx))) }()
	for deadline := time.Now().Add(startTimeout); !Reachable(p.Address()); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			said, _ := os.ReadFile(p.LogPath())
			return Findings{}, fmt.Errorf("it did not start within %s: %s", startTimeout, bytes.TrimSpace(said))
		}
	}
	return Examine(ctx, p.Address(), snapshotter)
}

func introspect(ctx context.Context, c *client.Client, snapshotter string) (Findings, error) {
	ctx, cancel := context.WithTimeout(ctx, shortTimeout)
	defer cancel()
	version, err := c.Version(ctx)
	if err != nil {
		return Findings{}, err
	}
	filter := `type=="io.containerd.snapshotter.v1",id==` + strconv.Quote(snapshotter)
	plugins, err := c.IntrospectionService().Plugins(ctx, filter)
	if err != nil {
		return Findings{}, err
	}
	found := Findings{Version: version.Version, SnapshotterFault: "there is none of that name"}
	for _, plugin := range plugins.Plugins {
		found.SnapshotterFault = plugin.GetInitErr().GetMessage()
		found.SnapshotDir = plugin.GetExports()["root"]
	}
	return found, nil
}

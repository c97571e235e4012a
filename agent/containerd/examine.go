package containerd

import (
	"context"
	"strconv"

	"github.com/containerd/containerd/v2/client"
)

// Findings are what a containerd says about itself.
type Findings struct {
	Version string
	// SnapshotterFault is why the snapshotter cannot be used, or empty.
	SnapshotterFault string
	// SnapshotDir is where it unpacks images, or empty if it does not say.
	SnapshotDir string
}

// Examine asks the containerd at an address about itself, and changes nothing.
func Examine(ctx context.Context, address, snapshotter string) (Findings, error) {
	ctx, cancel := context.WithTimeout(ctx, shortTimeout)
	defer cancel()
	c, err := client.New(address,
		client.WithDefaultNamespace(namespace), client.WithDefaultRuntime(runtimeName), client.WithTimeout(shortTimeout))
	if err != nil {
		return Findings{}, err
	}
	defer func() { _ = c.Close() }()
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

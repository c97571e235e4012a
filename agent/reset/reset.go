// Package reset takes berth's pods, network and rules off a host.
//
// It deletes only what a pod's deletion would. The store is set aside, and claims' data and images stay.
// Every step can be repeated, and the store goes last: after a failure, another reset finishes the
// work, or an agent undoes it.
package reset

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"go.uber.org/zap"
	"k8s.io/apimachinery/pkg/types"

	"berth/agent/containerd"
	"berth/agent/internal/crilog"
	"berth/agent/internal/dns/zone"
	"berth/agent/internal/subprocess"
	"berth/agent/layout"
	"berth/agent/network"
	"berth/agent/pod"
	"berth/agent/sandbox"
	"berth/internal/netpolicy/nft"
	"berth/store"
)

// startTimeout is how long a private containerd may take to answer.
const startTimeout = 30 * time.Second

// Options are the agent's settings that say where its things are.
type Options struct {
	StateDir, RunDir, Socket  string
	ContainerdAddress         string
	Snapshotter, CgroupParent string
}

// Node is a host that no agent can start on until it is closed.
type Node struct {
	Options
	folders layout.Folders
	lock    *os.File
}

// Open fails while an agent runs.
func Open(o Options) (n *Node, err error) {
	if os.Geteuid() != 0 {
		return nil, errors.New("a reset needs root; run 'sudo berth reset'")
	}
	for _, path := range []*string{&o.StateDir, &o.RunDir} {
		*path, err = filepath.Abs(*path)
		if err != nil {
			return nil, err
		}
	}
	if err := os.MkdirAll(o.RunDir, 0o755); err != nil {
		return nil, err
	}
	if containerd.Reachable(o.Socket) {
		return nil, errAgentRuns
	}
	n = &Node{Options: o, folders: layout.Folders{State: o.StateDir, Run: o.RunDir}}
	n.lock, err = n.folders.Lock()
	if errors.Is(err, layout.ErrLocked) {
		return nil, errAgentRuns
	}
	if err != nil {
		return nil, err
	}
	return n, nil
}

var errAgentRuns = errors.New("an agent is running, and would start the pods again; " +
	"stop it first, with 'sudo systemctl stop berth' or by ending 'berth agent'")

// Close lets agents start again.
func (n *Node) Close() error { return n.lock.Close() }

// Reset does the work, and reports each step that is done.
func (n *Node) Reset(ctx context.Context, report func(string)) error {
	removed, err := n.removeContainers(ctx)
	if err != nil {
		return err
	}
	report(fmt.Sprint("containers removed: ", removed))
	if err := subprocess.RemoveAll(ctx, n.folders.Subprocesses()); err != nil {
		return err
	}
	if err := n.removePodFiles(); err != nil {
		return err
	}
	if err := network.Remove(); err != nil {
		return err
	}
	if err := nft.Remove(); err != nil {
		return err
	}
	report("the pods' files, the bridge and the rules are removed")
	folder, err := n.setStoreAside()
	if folder != "" && err == nil {
		report("the store is set aside in " + folder)
	}
	return err
}

// storedChoice is the containerd that the agent last used. A store that cannot be read has none.
func (n *Node) storedChoice() (string, error) {
	path := n.folders.Store()
	if _, err := os.Stat(path); err != nil {
		return "", nil //nolint:nilerr // opening would make one
	}
	objects, err := store.Open(path, store.Boot{})
	if errors.Is(err, store.ErrLocked) {
		return "", errAgentRuns
	} else if err != nil {
		return "", nil //nolint:nilerr // a reset is a way out of that, too
	}
	if before := n.folders.Elsewhere(objects); before != "" {
		err = fmt.Errorf("this node's pods have their namespaces in %s; add --run-dir %[1]s", before)
	}
	choice := objects.Setting(layout.ContainerdSetting)
	return choice, errors.Join(err, objects.Close())
}

func (n *Node) removeContainers(ctx context.Context) (removed int, err error) {
	choice, err := n.storedChoice()
	if err != nil {
		return 0, err
	}
	private := n.folders.Containerd()
	if _, err := os.Stat(private.StateDir); err == nil {
		removed, err = n.emptyPrivate(ctx, private)
		if err != nil {
			return 0, fmt.Errorf("the private containerd, which logs to %s: %w", private.LogPath(), err)
		}
	}
	if choice == layout.Private {
		return removed, nil
	}
	address := cmp.Or(n.ContainerdAddress, choice, containerd.DefaultAddress)
	if !containerd.Reachable(address) {
		if choice == "" && (!n.folders.HasPods() || removed > 0) {
			return removed, nil // nothing says that berth has used it
		}
		return 0, fmt.Errorf("containerd does not answer at %s, so the containers cannot be removed; "+
			"start it, or pass --containerd-address", address)
	}
	more, err := n.empty(ctx, address)
	return removed + more, err
}

// emptyPrivate removes the private containerd's containers, and stops it. It starts it first if necessary, because the
// records of containers survive a reboot.
func (n *Node) emptyPrivate(ctx context.Context, private containerd.Private) (int, error) {
	starting, stop := context.WithTimeout(ctx, startTimeout)
	var supervising sync.WaitGroup
	supervising.Go(func() { private.Supervise(starting, zap.NewNop()) })
	for starting.Err() == nil && !containerd.Reachable(private.Address()) {
		time.Sleep(20 * time.Millisecond)
	}
	stop()
	supervising.Wait()
	removed, err := n.empty(ctx, private.Address())
	if err != nil {
		return 0, err
	}
	return removed, private.Stop(ctx)
}

func (n *Node) empty(ctx context.Context, address string) (int, error) {
	runtime, err := containerd.New(containerd.Options{
		Address: address, Snapshotter: n.Snapshotter, CgroupParent: n.CgroupParent, ScratchDir: n.folders.Pipes(),
		VolumeDir: n.folders.ImageVolumes(),
	})
	if err != nil {
		return 0, err
	}
	defer func() { _ = runtime.Close() }()
	return removeAll(ctx, runtime)
}

func (n *Node) removePodFiles() error {
	sandboxes := sandbox.New(n.folders.Sandboxes(), "", nil)
	volumes, logs := n.folders.Volumes(), n.folders.Logs()
	for _, part := range []struct {
		folder string
		remove func(types.UID) error
	}{
		{n.folders.Sandboxes(), sandboxes.Remove}, {volumes.Memory, volumes.Remove}, {volumes.Disk, volumes.Remove},
		{logs, func(uid types.UID) error { return crilog.RemoveAll(filepath.Join(logs, string(uid))) }},
	} {
		uids, err := pod.Folders(part.folder)
		for _, uid := range uids {
			if isUID(uid) { // a mistyped --state-dir may have anybody's logs and volumes
				err = errors.Join(err, part.remove(uid))
			}
		}
		if err != nil {
			return err
		}
	}
	copies := []string{n.folders.Services(), n.folders.Policies(), n.folders.Ingresses(), n.folders.HTTPRoutes()}
	for _, path := range append(copies, n.folders.IngressClosed()) {
		if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return zone.Folder(n.folders.Zone()).Clear()
}

func isUID(uid types.UID) bool {
	return len(uid) == 36 && strings.Trim(string(uid), "0123456789abcdef-") == ""
}

// setStoreAside returns the folder that it has moved the store to, or "" if there was none.
func (n *Node) setStoreAside() (folder string, err error) {
	names, _ := fs.Glob(os.DirFS(n.StateDir), filepath.Base(n.folders.Store())+"*") // the pattern is valid
	if len(names) == 0 {
		return "", nil
	}
	for number := 1; ; number++ {
		folder = filepath.Join(n.StateDir, fmt.Sprint("reset-", number))
		err = os.Mkdir(folder, 0o700)
		if !errors.Is(err, fs.ErrExist) {
			break
		}
	}
	// The store itself sorts first and moves last, so that no copy is ever left to take its place.
	for i := len(names) - 1; i >= 0 && err == nil; i-- {
		err = os.Rename(filepath.Join(n.StateDir, names[i]), filepath.Join(folder, names[i]))
	}
	return folder, err
}

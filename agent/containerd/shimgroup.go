package containerd

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/containerd/containerd/v2/core/containers"
	"github.com/opencontainers/go-digest"

	"berth/agent/pod"
)

// groupAnnotation has runc's shim serve all the containers that give it the same value.
const groupAnnotation = "io.containerd.runc.v2.group"

// shimGroup is one container's view of the shim that serves it.
type shimGroup struct {
	id string
	// name is the ID of the container that the shim was started for, which may be long gone.
	name string
	// others are the rest of the group, whether or not they still run.
	others []containers.Container
}

// shimGroupIn returns "" for a container that shares its shim with none.
func shimGroupIn(record containers.Container) string {
	if checkpoint := describe(record).Note; checkpoint != nil {
		return checkpoint.ShimGroup
	}
	return ""
}

// groupOf finds a container's group, even if the container has gone. It asks no shim, since that may hang.
func (r *Runtime) groupOf(ctx context.Context, id string) (shimGroup, error) {
	ctx, cancel := context.WithTimeout(ctx, longTimeout)
	defer cancel()
	uid, _, _ := strings.Cut(id, ".")
	ofPod, err := r.client.ContainerService().List(ctx, "id~="+strconv.Quote("^"+regexp.QuoteMeta(uid+".")))
	if err != nil {
		return shimGroup{}, convertError(err)
	}
	group := shimGroup{id: id, name: id}
	if i := slices.IndexFunc(ofPod, func(c containers.Container) bool { return c.ID == id }); i >= 0 {
		group.name = cmp.Or(shimGroupIn(ofPod[i]), id)
	}
	for _, other := range ofPod {
		if other.ID != id && shimGroupIn(other) == group.name {
			group.others = append(group.others, other)
		}
	}
	return group, nil
}

// killShim kills a group's shim and its process group, in which runc may hang.
func (r *Runtime) killShim(group shimGroup) error {
	// A container that finds its group's shim dead starts a new one, under its own ID.
	ids := []string{group.name, group.id}
	for _, other := range group.others {
		ids = append(ids, other.ID)
	}
	pids, err := shimsOf(ids)
	for _, pid := range pids {
		kill([]int{-pid, pid})
	}
	// A shim names its socket by what it serves, and one that is killed leaves it.
	socket := digest.FromString(filepath.Join(r.options.Address, namespace, group.name)).Encoded()
	_ = os.Remove(filepath.Join(shimSockets, socket))
	return err
}

// killUnusedShim kills a container's shim, unless others of its group remain. The last of them will.
func (r *Runtime) killUnusedShim(ctx context.Context, id string) error {
	group, err := r.groupOf(ctx, id)
	if err != nil || len(group.others) > 0 {
		return err
	}
	return r.killShim(group)
}

// killBlockingShim is KillShim for a container that is only to be removed. That is not worth the life of another.
func (r *Runtime) killBlockingShim(ctx context.Context, id string) error {
	group, err := r.groupOf(ctx, id)
	if err != nil {
		return err
	}
	runs := func(other containers.Container) bool {
		state, _ := r.kernelState(other)
		return state == pod.Running
	}
	if slices.ContainsFunc(group.others, runs) {
		return errors.New("its shim does not let go of it, and other containers of the pod still run under that shim")
	}
	return r.KillShim(ctx, id)
}

// endSharedShim follows the deletion of a task. A shim exits with its last container, but a shared one may also hold
// a container that containerd has lost track of, and would then wait for ever.
func (r *Runtime) endSharedShim(ctx context.Context, id string) error {
	record, err := r.record(ctx, id)
	if err != nil || shimGroupIn(record) == "" {
		return ignoreNotFound(err)
	}
	return r.killUnusedShim(ctx, id)
}

package containerd

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/containerd/containerd/v2/core/containers"
	"github.com/containerd/containerd/v2/pkg/oci"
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

// shimGroupIn returns "" for a container that shares its shim with none. It reads the spec, as the shim does.
// Unlike the checkpoint, no release of berth rewrites that.
func shimGroupIn(record containers.Container) string {
	var spec struct{ Annotations map[string]string }
	if record.Spec == nil || json.Unmarshal(record.Spec.GetValue(), &spec) != nil {
		return ""
	}
	return spec.Annotations[groupAnnotation]
}

// recordsOfPod lists the containers of the pod that a container belongs to.
func (r *Runtime) recordsOfPod(ctx context.Context, id string) ([]containers.Container, error) {
	ctx, cancel := context.WithTimeout(ctx, longTimeout)
	defer cancel()
	uid, _, _ := strings.Cut(id, ".")
	records, err := r.client.ContainerService().List(ctx, "id~="+strconv.Quote("^"+regexp.QuoteMeta(uid+".")))
	return records, convertError(err)
}

// joinShim returns what puts a new container under the shim of a running one of its pod, or else in a new group.
//
// That shim has to answer now. One that hangs would hold up the start, and one with no running container may be about
// to exit. In place of one that is dead, containerd would start another that nothing names.
func (r *Runtime) joinShim(ctx context.Context, id string) (oci.SpecOpts, error) {
	ofPod, err := r.recordsOfPod(ctx, id)
	if err != nil {
		return nil, err
	}
	group, hung := id, map[string]bool{}
	for _, other := range ofPod {
		name := shimGroupIn(other)
		if name == "" || hung[name] {
			continue
		}
		c := pod.Container{ID: other.ID}
		hung[name] = !r.readState(ctx, &c)
		if c.State == pod.Running {
			group = name
			break
		}
	}
	return oci.WithAnnotations(map[string]string{groupAnnotation: group}), nil
}

// groupOf finds a container's group, even if the container has gone. It asks no shim, since that may hang.
func (r *Runtime) groupOf(ctx context.Context, id string) (shimGroup, error) {
	ofPod, err := r.recordsOfPod(ctx, id)
	if err != nil {
		return shimGroup{}, err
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
	// If the group's shim died just as a container joined it, that has started a new one under its own ID.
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

package containerd

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/containerd/containerd/v2/core/mount"
	continuity "github.com/containerd/continuity/fs"
	"github.com/opencontainers/runtime-spec/specs-go"

	"berth/agent/pod"
)

// volumes returns those of the image's VOLUMEs that are not within a mount of the pod's. There, one would hide the
// pod's data behind a folder that goes with the container.
func (c contents) volumes(config pod.Config) (folders []string) {
	for volume := range c.config.Volumes {
		folder := path.Join("/", volume)
		covers := func(m pod.Mount) bool { return strings.HasPrefix(folder+"/", m.Target+"/") }
		if !slices.ContainsFunc(config.Mounts, covers) {
			folders = append(folders, folder)
		}
	}
	return folders
}

// copyVolumes gives each of an image's VOLUMEs a folder off the overlay, with the image's content, and returns their
// mounts, parents first.
func copyVolumes(ctx context.Context, rootfs []mount.Mount, volumes []string, to string) ([]specs.Mount, error) {
	if len(volumes) == 0 {
		return nil, nil
	}
	if err := os.MkdirAll(to, 0o700); err != nil {
		return nil, err
	}
	var binds []specs.Mount
	err := mount.WithReadonlyTempMount(ctx, rootfs, func(root string) error {
		folders, err := resolveFolders(root, volumes)
		if err != nil {
			return err
		}
		for i, folder := range folders {
			source := filepath.Join(to, strconv.Itoa(i))
			if err := copyFolder(source, root+folder); err != nil {
				return fmt.Errorf("%s: %w", folder, err)
			}
			binds = append(binds, specs.Mount{
				Destination: folder, Type: "bind", Source: source, Options: []string{"rbind", "rprivate", "rw"},
			})
		}
		return nil
	})
	return binds, err
}

// resolveFolders follows the symlinks of some paths within an image. It leaves out the root, and files.
func resolveFolders(root string, paths []string) (folders []string, err error) {
	for _, name := range paths {
		resolved, err := continuity.RootPath(root, name)
		if err != nil {
			return nil, err
		}
		info, err := os.Lstat(resolved)
		if resolved != root && (errors.Is(err, fs.ErrNotExist) || err == nil && info.IsDir()) {
			folders = append(folders, strings.TrimPrefix(resolved, root))
		}
	}
	slices.Sort(folders)
	return slices.Compact(folders), nil
}

// copyFolder keeps owners, modes and extended attributes. A missing folder gives an empty one.
func copyFolder(to, from string) error {
	if _, err := os.Lstat(from); errors.Is(err, fs.ErrNotExist) {
		return errors.Join(os.Mkdir(to, 0o755), os.Chmod(to, 0o755)) // whatever the umask
	}
	return continuity.CopyDir(to, from, continuity.WithXAttrExclude("security.selinux"))
}

func (r *Runtime) volumeDir(id string) string { return filepath.Join(r.options.VolumeDir, id) }

func (r *Runtime) removeVolumes(id string) error {
	if r.options.VolumeDir == "" {
		return nil
	}
	return os.RemoveAll(r.volumeDir(id))
}

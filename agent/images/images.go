// Package images removes the images that the node has no use for: when asked to, and when the disk fills.
package images

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/distribution/reference"
	corev1 "k8s.io/api/core/v1"

	"berth/agent/pod"
	"berth/agent/registry"
	"berth/internal/sleep"
	"berth/specs"
	"berth/store"
)

const (
	checkPeriod = time.Minute
	// Collection begins when highWater of the disk is in use, and ends at lowWater.
	highWater, lowWater = 0.85, 0.80
)

// ErrInUse is wrapped by the refusal to remove an image.
var ErrInUse = errors.New("it is in use")

// Runtime is what a collector needs of containerd.
type Runtime interface {
	Images(context.Context) ([]pod.Image, error)
	// RemoveImage returns when the image's disk space is free.
	RemoveImage(ctx context.Context, name string) error
	// DiskUse is the share that is in use of the disk with the images.
	DiskUse(context.Context) (float64, error)
}

// Problems is told what is wrong now. With no message, that problem is over.
type Problems interface {
	SetProblem(reason string, messages ...string)
}

// Collector removes images.
type Collector struct {
	Store   *store.Store
	Runtime Runtime
	// Problems, if set, is told by Run when DiskPressure and ImageGCFailed begin and end.
	Problems Problems
	// DryRun has Remove and Prune answer as they would, and remove nothing.
	DryRun bool
}

// users names, for each image that is needed, an object that needs it: a pod, a workload or a kept revision.
func (c Collector) users() map[string]string {
	users := map[string]string{}
	for _, kind := range specs.Kinds() {
		records, _ := c.Store.List(kind, "")
		for _, record := range records {
			for _, image := range imagesOf(record.Object) {
				if named, err := reference.ParseDockerRef(image); err == nil && users[named.String()] == "" {
					namespace := record.Object.GetNamespace()
					users[named.String()] = specs.Ref(record.Object) + " in the namespace " + namespace
				}
			}
		}
	}
	return users
}

func imagesOf(obj specs.Object) (images []string) {
	if pod, ok := obj.(*corev1.Pod); ok {
		for _, status := range specs.AllStatusesWithEphemeral(pod) { // it may still run the image that it had before
			images = append(images, status.Image)
		}
	}
	if spec, ok := specs.KeptPodSpecOf(obj); ok {
		for container := range specs.AllContainersWithEphemeral(spec) {
			images = append(images, container.Image)
		}
	}
	return images
}

// Remove removes an image by its full name, unless something needs it.
func (c Collector) Remove(ctx context.Context, name string) error {
	all, err := c.Runtime.Images(ctx)
	if err != nil {
		return err
	}
	i := slices.IndexFunc(all, func(image pod.Image) bool { return image.Name == name })
	if i < 0 {
		return pod.ErrNotFound
	}
	return c.remove(ctx, all[i])
}

func (c Collector) remove(ctx context.Context, image pod.Image) error {
	name, users := image.Name, c.users()
	if user := cmp.Or(users[name], users[registry.NameByDigest(name, image.Digest)]); user != "" {
		return fmt.Errorf("%w by %s", ErrInUse, user)
	}
	if c.DryRun {
		return nil
	}
	err := c.Runtime.RemoveImage(ctx, name)
	for isDiskFull(err) && c.Store.SpendReserve() { // containerd must write to delete
		err = c.Runtime.RemoveImage(ctx, name)
	}
	return err
}

// Prune removes the images that nothing needs, oldest first. No registry can bring back an imported one, so
// those go only if asked for.
func (c Collector) Prune(ctx context.Context, imported bool) ([]pod.Image, error) {
	return c.prune(ctx, imported, func() bool { return false })
}

func (c Collector) prune(ctx context.Context, imported bool, enough func() bool) (removed []pod.Image, err error) {
	all, err := c.Runtime.Images(ctx)
	if err != nil {
		return nil, err
	}
	slices.SortStableFunc(all, func(a, b pod.Image) int { return a.Updated.Compare(b.Updated) })
	for _, image := range all {
		if !image.Pulled && !imported {
			continue
		}
		if enough() {
			break
		}
		if err := c.remove(ctx, image); err == nil {
			removed = append(removed, image)
		} else if !errors.Is(err, ErrInUse) && !errors.Is(err, pod.ErrNotFound) {
			return removed, fmt.Errorf("removing %s: %w", image.Name, err)
		}
	}
	return removed, nil
}

// Run collects images whenever their disk is filling, until ctx ends. It must not run before the node's pods are
// known. It warns of what it has done, and without Problems also of what it could not do.
func (c Collector) Run(ctx context.Context, warn func(reason, message string)) {
	for {
		c.collect(ctx, warn)
		if !sleep.For(ctx, checkPeriod) {
			return
		}
	}
}

func (c Collector) collect(ctx context.Context, warn func(reason, message string)) {
	use, err := c.Runtime.DiskUse(ctx)
	if err != nil { // nothing is known, so the problems stay as they are
		return
	}
	var failed, pressure []string
	if use > highWater {
		enough := func() bool {
			now, err := c.Runtime.DiskUse(ctx)
			if err == nil {
				use = now
			}
			return err != nil || use <= lowWater
		}
		removed, err := c.prune(ctx, false, enough)
		for _, image := range removed {
			warn("ImageCollected", fmt.Sprintf("Removed the unused image %s, because the disk is filling", image.Name))
		}
		if ctx.Err() != nil {
			return
		}
		if err != nil {
			failed = []string{err.Error()}
		}
		if !enough() && use > highWater {
			message := fmt.Sprintf("The disk with the images is over %.0f%% full", 100*highWater)
			if err == nil {
				message += ", and all that are left are in use or imported"
			}
			pressure = []string{message}
		}
	}
	c.report(warn, "ImageGCFailed", failed)
	c.report(warn, "DiskPressure", pressure)
}

func (c Collector) report(warn func(reason, message string), reason string, messages []string) {
	if c.Problems != nil {
		c.Problems.SetProblem(reason, messages...)
		return
	}
	for _, message := range messages {
		warn(reason, message)
	}
}

// isDiskFull matches the text, because containerd's errors lose their type.
func isDiskFull(err error) bool {
	return err != nil && strings.Contains(err.Error(), syscall.ENOSPC.Error())
}

package containerd

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/containerd/v2/core/images/archive"
	"github.com/containerd/containerd/v2/pkg/archive/compression"
	"github.com/containerd/errdefs"
	"github.com/containerd/platforms"
	"github.com/distribution/reference"
	imagespec "github.com/opencontainers/image-spec/specs-go/v1"

	"berth/agent/pod"
)

// Import reads a Docker or OCI archive, compressed or not, and unpacks its images.
//
// Unlike the client's own import, it needs only this host's platform of each image, and it gives the names last.
// So an archive that cannot be used takes no name from an image that works.
func (r *Runtime) Import(ctx context.Context, input io.Reader) (imported []pod.Image, err error) {
	err = r.withLease(ctx, func(ctx context.Context) error {
		index, err := r.readArchive(ctx, input)
		if err != nil {
			return fmt.Errorf("reading the archive, which should come from 'docker save' or be an OCI layout: %w", err)
		}
		records := namedIn(index)
		if len(records) == 0 {
			return errors.New("the archive names no image; save the image by name and tag, not by ID")
		}
		for _, record := range records {
			if err := r.unpack(ctx, record); err != nil {
				return fmt.Errorf("unpacking %s for %s: %w", record.Name, platforms.DefaultString(), err)
			}
		}
		for _, record := range records {
			stored, err := r.client.ImageService().Create(ctx, record)
			if errdefs.IsAlreadyExists(err) {
				stored, err = r.client.ImageService().Update(ctx, record, "target", "labels")
			}
			if err != nil {
				return err
			}
			imported = append(imported, summarize(client.NewImage(r.client, stored)))
		}
		return nil
	})
	return imported, convertError(err)
}

// readArchive puts an archive's blobs in the content store.
func (r *Runtime) readArchive(ctx context.Context, input io.Reader) (index imagespec.Index, err error) {
	plain, err := compression.DecompressStream(input)
	if err != nil {
		return index, err
	}
	defer func() { _ = plain.Close() }()
	top, err := archive.ImportIndex(ctx, r.client.ContentStore(), plain)
	if err != nil {
		return index, err
	}
	text, err := content.ReadBlob(ctx, r.client.ContentStore(), top)
	if err != nil {
		return index, err
	}
	return index, json.Unmarshal(text, &index)
}

// namedIn returns the images that an archive names. Where platforms share a name, it takes the best for this host.
func namedIn(index imagespec.Index) (records []images.Image) {
	for _, target := range index.Manifests {
		annotations := target.Annotations
		name := cmp.Or(annotations[images.AnnotationImageName], fullName(annotations[imagespec.AnnotationRefName]))
		if name == "" {
			continue
		}
		switch i := slices.IndexFunc(records, func(record images.Image) bool { return record.Name == name }); {
		case i < 0:
			labels := map[string]string{importedLabel: "true"}
			records = append(records, images.Image{Name: name, Target: target, Labels: labels})
		case !fitsBetter(records[i].Target.Platform, target.Platform):
			records[i].Target = target
		}
	}
	return records
}

func fitsBetter(a, b *imagespec.Platform) bool {
	return a != nil && b != nil && platforms.Default().Less(*a, *b)
}

// fullName expands the name in an OCI archive as a pod's image is expanded. A bare tag names nothing.
func fullName(name string) string {
	if named, err := reference.ParseNormalizedNamed(name); err == nil && !reference.IsNameOnly(named) {
		return named.String()
	}
	return ""
}

// unpack unpacks an image for this host's platform, and links its blobs so that the garbage collector keeps them.
func (r *Runtime) unpack(ctx context.Context, record images.Image) error {
	store, platform := r.client.ContentStore(), platforms.Default()
	children := images.SetChildrenLabels(store, images.ChildrenHandler(store))
	children = images.LimitManifests(images.FilterPlatforms(children, platform), platform, 1)
	err := images.Walk(ctx, children, record.Target)
	if err == nil {
		err = client.NewImage(r.client, record).Unpack(ctx, r.options.Snapshotter)
	}
	if errdefs.IsNotFound(err) {
		return fmt.Errorf("the archive lacks that platform, or a part of it; pull the image with "+
			"'docker pull --platform %s' and save it again (%s)", platforms.DefaultString(), err.Error())
	}
	return err
}

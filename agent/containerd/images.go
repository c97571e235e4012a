package containerd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/containerd/v2/pkg/archive/compression"
	"github.com/containerd/platforms"
	"github.com/distribution/reference"

	"berth/agent/pod"
)

// importedLabel marks an image that no registry is asked about, until it is pulled on purpose.
const importedLabel = "berth/imported"

// pulledLabel marks an image that a registry could give again. One with neither label was brought in by another tool.
const pulledLabel = "berth/pulled"

func summarize(image client.Image) pod.Image {
	return pod.Image{
		Name:     image.Name(),
		Digest:   image.Target().Digest.String(),
		Imported: image.Labels()[importedLabel] != "",
		Pulled:   image.Labels()[pulledLabel] != "",
		Updated:  image.Metadata().UpdatedAt,
	}
}

// Image implements pod.Runtime.
func (r *Runtime) Image(ctx context.Context, name string) (pod.Image, error) {
	ctx, cancel := context.WithTimeout(ctx, shortTimeout)
	defer cancel()
	image, err := r.client.GetImage(ctx, name)
	if err != nil {
		return pod.Image{}, convertError(err)
	}
	found, err := r.contentsOf(ctx, image)
	summary := summarize(image)
	summary.StopSignal, summary.User = found.config.StopSignal, found.config.User
	return summary, err
}

// Images lists the node's images by name.
func (r *Runtime) Images(ctx context.Context) ([]pod.Image, error) {
	ctx, cancel := context.WithTimeout(ctx, longTimeout)
	defer cancel()
	listed, err := r.client.ListImages(ctx)
	if err != nil {
		return nil, convertError(err)
	}
	all := make([]pod.Image, len(listed))
	for i, image := range listed {
		all[i] = summarize(image)
		all[i].Size, _ = image.Size(ctx) // an image with parts missing is listed all the same
	}
	slices.SortFunc(all, func(a, b pod.Image) int { return cmp.Compare(a.Name, b.Name) })
	return all, nil
}

// RemoveImage implements images.Runtime.
func (r *Runtime) RemoveImage(ctx context.Context, name string) error {
	ctx, cancel := context.WithTimeout(ctx, longTimeout)
	defer cancel()
	return convertError(r.client.ImageService().Delete(ctx, name, images.SynchronousDelete()))
}

// Import reads a Docker or OCI archive, compressed or not, and unpacks its images.
func (r *Runtime) Import(ctx context.Context, archive io.Reader) (imported []pod.Image, err error) {
	err = r.withLease(ctx, func(ctx context.Context) error {
		plain, err := compression.DecompressStream(archive)
		if err != nil {
			return err
		}
		defer func() { _ = plain.Close() }()
		records, err := r.client.Import(ctx, plain, client.WithImageLabels(map[string]string{importedLabel: "true"}),
			client.WithImageRefTranslator(fullName))
		if err != nil {
			return fmt.Errorf("reading the archive, which should come from 'docker save' or be an OCI layout: %w", err)
		}
		if len(records) == 0 {
			return errors.New("the archive names no image; save the image by name and tag, not by ID")
		}
		for _, record := range records {
			image := client.NewImage(r.client, record)
			if err := image.Unpack(ctx, r.options.Snapshotter); err != nil {
				return fmt.Errorf("unpacking %s for %s: %w", record.Name, platforms.DefaultString(), err)
			}
			imported = append(imported, summarize(image))
		}
		return nil
	})
	return imported, convertError(err)
}

// fullName expands the name in an OCI archive as a pod's image is expanded. A bare tag names nothing.
func fullName(name string) string {
	if named, err := reference.ParseNormalizedNamed(name); err == nil && !reference.IsNameOnly(named) {
		return named.String()
	}
	return ""
}

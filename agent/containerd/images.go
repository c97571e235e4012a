package containerd

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/errdefs"

	"berth/agent/pod"
	"berth/agent/registry"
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
	if errdefs.IsNotFound(err) {
		image, err = r.nameByDigest(ctx, name, err)
	}
	if err != nil {
		return pod.Image{}, convertError(err)
	}
	found, err := r.contentsOf(ctx, image)
	summary := summarize(image)
	summary.StopSignal, summary.User = found.config.StopSignal, found.config.User
	return summary, err
}

// nameByDigest finds REPOSITORY@DIGEST among the tags of that repository, or else returns notFound. It gives the image
// that name too, so that it stays when its tag is moved.
func (r *Runtime) nameByDigest(ctx context.Context, name string, notFound error) (client.Image, error) {
	_, wanted, hasDigest := strings.Cut(name, "@")
	if !hasDigest {
		return nil, notFound
	}
	records, err := r.client.ImageService().List(ctx, "target.digest=="+strconv.Quote(wanted))
	if err != nil {
		return nil, err
	}
	for _, record := range records {
		if registry.NameByDigest(record.Name, wanted) != name {
			continue
		}
		record.Name = name
		if _, err := r.client.ImageService().Create(ctx, record); err != nil && !errdefs.IsAlreadyExists(err) {
			return nil, err
		}
		return client.NewImage(r.client, record), nil
	}
	return nil, notFound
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

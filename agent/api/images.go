package api

import (
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/distribution/reference"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth/agent/images"
	"berth/agent/pod"
)

// The paths of what concerns the node's containerd.
const (
	ImagesPath  = "/berth/v1/images"
	ImportPath  = ImagesPath + "/import" // the body is an archive
	PullPath    = ImagesPath + "/pull"   // with ?name=; the response is a series of PullProgress
	PrunePath   = ImagesPath + "/prune"  // with ?imported=true for those too
	VersionPath = "/berth/v1/version"
)

// PullProgress is one line of the response to a pull. The last has an image or an error.
type PullProgress struct {
	Done  int64          `json:"done,omitempty"`
	Total int64          `json:"total,omitempty"`
	Image *pod.Image     `json:"image,omitempty"`
	Error *metav1.Status `json:"error,omitempty"`
}

// Versions is what runs on the node.
type Versions struct {
	Agent      string `json:"agent"`
	Containerd string `json:"containerd,omitempty"` // absent while it is unavailable
}

func (s *server) version(c call) error {
	containerd, _ := s.Runtime.Version(c.Context())
	send(c, http.StatusOK, Versions{Agent: s.Version, Containerd: containerd})
	return nil
}

func (s *server) listImages(c call) error {
	all, err := s.Runtime.Images(c.Context())
	if err == nil {
		send(c, http.StatusOK, all)
	}
	return err
}

func (s *server) importImages(c call) error {
	if err := c.refuseDryRun("an import has no dry run"); err != nil {
		return err
	}
	defer s.ImagesChanged()
	_ = c.control().SetReadDeadline(time.Time{}) // "docker save" may be silent for minutes
	all, err := s.Runtime.Import(c.Context(), c.Body)
	switch {
	case errors.Is(err, pod.ErrUnavailable):
		return err
	case err != nil:
		return apierrors.NewBadRequest(err.Error())
	}
	send(c, http.StatusOK, all)
	return nil
}

func (c call) imageName() (reference.Named, error) {
	named, err := reference.ParseDockerRef(c.param("name"))
	if err != nil {
		return nil, apierrors.NewBadRequest(fmt.Sprintf("%q is not an image name: %v", c.param("name"), err))
	}
	return named, nil
}

func (s *server) collector(c call) (images.Collector, error) {
	dryRun, err := c.isDryRun()
	return images.Collector{Store: s.Store, Runtime: s.Runtime, DryRun: dryRun}, err
}

func (s *server) removeImage(c call) error {
	named, err := c.imageName()
	if err != nil {
		return err
	}
	collector, err := s.collector(c)
	if err != nil {
		return err
	}
	switch err := collector.Remove(c.Context(), named.String()); {
	case errors.Is(err, images.ErrInUse):
		message := fmt.Sprintf("the image %s stays: %v", named, err)
		return failure(http.StatusConflict, metav1.StatusReasonConflict, message)
	case errors.Is(err, pod.ErrNotFound):
		return failure(http.StatusNotFound, metav1.StatusReasonNotFound, fmt.Sprintf("image %q not found", named))
	case err != nil:
		return err
	}
	send(c, http.StatusOK, []pod.Image{{Name: named.String()}})
	return nil
}

func (s *server) pruneImages(c call) error {
	collector, err := s.collector(c)
	if err != nil {
		return err
	}
	removed, err := collector.Prune(c.Context(), c.flag("imported"))
	if err == nil {
		send(c, http.StatusOK, append([]pod.Image{}, removed...))
	}
	return err
}

func (s *server) pullImage(c call) error {
	if err := c.refuseDryRun("a pull has no dry run"); err != nil {
		return err
	}
	named, err := c.imageName()
	if err != nil {
		return err
	}
	defer s.ImagesChanged()
	c.ResponseWriter.Header().Set("Content-Type", "application/json")
	var lastSent time.Time
	err = s.Runtime.Pull(c.Context(), named.String(), nil, func(done, total int64) {
		if time.Since(lastSent) > 100*time.Millisecond || done == total {
			lastSent = time.Now()
			_ = stream(c, PullProgress{Done: done, Total: total}) // a client that has gone cancels the pull
		}
	})
	var image pod.Image
	if err == nil {
		image, err = s.Runtime.Image(c.Context(), named.String())
	}
	last := PullProgress{Image: &image}
	if err != nil {
		last = PullProgress{Error: StatusOf(err)}
	}
	_ = stream(c, last)
	return nil
}

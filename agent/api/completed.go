package api

import (
	"fmt"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"berth/specs"
)

// CompletedPath gives the CompletedRevision of the workload that the parameters resource, namespace and name mean.
const CompletedPath = "/berth/v1/completed-revision"

// CompletedRevision is the last revision of a workload whose pods were all available at once.
type CompletedRevision struct {
	// Name is that of its ReplicaSet or ControllerRevision. It is empty if there is none, or no such workload.
	Name string `json:"name"`
}

func (s *server) completedRevision(c call) error {
	kind, ok := specs.KindNamed(c.param("resource"))
	if !ok {
		return apierrors.NewBadRequest(fmt.Sprintf("there is no resource %q", c.param("resource")))
	}
	record, _ := s.Store.Get(kind.Key(c.param("namespace"), c.param("name")))
	send(c, http.StatusOK, CompletedRevision{Name: record.Completed})
	return nil
}

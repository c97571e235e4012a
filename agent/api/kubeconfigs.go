package api

import (
	"errors"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth/agent/access"
)

// KubeconfigsPath lists the access.Grants, and takes ?name= to hand out access.Credentials. With ?orLocal=true,
// a node that does not listen opens a loopback port for them. Deleting it, or a name below it, revokes.
const KubeconfigsPath = "/berth/v1/kubeconfigs"

// onSocket keeps a client that came over TLS from issuing itself a second certificate, or revoking those of others.
func onSocket(handle func(call) error) func(call) error {
	return func(c call) error {
		if c.TLS != nil {
			return forbidden("kubeconfigs are managed on the node, with 'berth kubeconfig'")
		}
		if err := c.refuseDryRun("kubeconfigs have no dry run"); err != nil {
			return err
		}
		switch err := handle(c); {
		case errors.Is(err, access.ErrUnknown):
			return failure(http.StatusNotFound, metav1.StatusReasonNotFound, err.Error())
		case errors.Is(err, access.ErrTaken):
			return failure(http.StatusConflict, metav1.StatusReasonAlreadyExists, err.Error())
		case errors.Is(err, access.ErrBadName) || errors.Is(err, access.ErrNotListening):
			return apierrors.NewBadRequest(err.Error())
		default:
			return err
		}
	}
}

func (s *server) listGrants(c call) error {
	send(c, http.StatusOK, s.Access.Grants())
	return nil
}

func (s *server) grant(c call) error {
	issue := s.Access.Issue
	if c.flag("orLocal") {
		issue = s.Access.IssueOrOpen
	}
	credentials, err := issue(c.param("name"))
	if err == nil {
		credentials.Node = s.NodeName
		send(c, http.StatusCreated, credentials)
	}
	return err
}

func (s *server) revoke(c call) error {
	revoked, err := s.Access.Revoke(c.key.Name)
	if err == nil {
		send(c, http.StatusOK, revoked)
	}
	return err
}

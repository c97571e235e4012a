package api

import (
	"encoding/json"
	"net/http"
	"slices"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// Whoever reaches the API may do anything, and nobody else may do anything. The reviews say just that.

const noOtherUsers = "berth has no other users: roles grant nothing, and pods have no API"

func reviewResources() []computedResource {
	review := func(name, kind string) metav1.APIResource {
		return metav1.APIResource{Name: name + "s", SingularName: name, Kind: kind, Verbs: []string{"create"}}
	}
	authorization, authentication := authorizationv1.SchemeGroupVersion, authenticationv1.SchemeGroupVersion
	return []computedResource{
		{in: authorization, create: reviewOwnAccess,
			APIResource: review("selfsubjectaccessreview", "SelfSubjectAccessReview")},
		{in: authorization, create: reviewOwnRules,
			APIResource: review("selfsubjectrulesreview", "SelfSubjectRulesReview")},
		{in: authorization, create: reviewAccess, APIResource: review("subjectaccessreview", "SubjectAccessReview")},
		{in: authentication, create: reviewSelf, APIResource: review("selfsubjectreview", "SelfSubjectReview")},
	}
}

// impersonated is the user that kubectl's --as names, or "".
func (c call) impersonated() string {
	return c.Request.Header.Get(authenticationv1.ImpersonateUserHeader)
}

// withoutImpersonation returns handlers that refuse to act as another user.
func (v verbs) withoutImpersonation() verbs {
	guarded := verbs{}
	for method, handle := range v {
		guarded[method] = func(c call) error {
			if c.impersonated() != "" {
				return forbidden(noOtherUsers + "; leave out --as")
			}
			return handle(c)
		}
	}
	return guarded
}

// answerReview reads a review, has it completed, and sends it back.
func answerReview[T runtime.Object](c call, review T, complete func()) error {
	data, err := c.jsonBody(review)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(data, review); err != nil {
		return apierrors.NewBadRequest("this is not a valid review: " + err.Error())
	}
	complete()
	send(c, http.StatusCreated, review)
	return nil
}

func reviewOwnAccess(c call) error {
	review := &authorizationv1.SelfSubjectAccessReview{}
	return answerReview(c, review, func() {
		review.Status = authorizationv1.SubjectAccessReviewStatus{Allowed: true}
		if c.impersonated() != "" {
			review.Status = authorizationv1.SubjectAccessReviewStatus{Reason: noOtherUsers}
		}
	})
}

func reviewAccess(c call) error {
	review := &authorizationv1.SubjectAccessReview{}
	return answerReview(c, review, func() {
		review.Status = authorizationv1.SubjectAccessReviewStatus{Reason: noOtherUsers}
		if review.Spec.User == c.user() || slices.Contains(review.Spec.Groups, administrators) {
			review.Status = authorizationv1.SubjectAccessReviewStatus{Allowed: true}
		}
	})
}

func reviewOwnRules(c call) error {
	review := &authorizationv1.SelfSubjectRulesReview{}
	return answerReview(c, review, func() {
		review.Status = authorizationv1.SubjectRulesReviewStatus{}
		if all := []string{"*"}; c.impersonated() == "" {
			review.Status.ResourceRules = []authorizationv1.ResourceRule{{Verbs: all, APIGroups: all, Resources: all}}
			review.Status.NonResourceRules = []authorizationv1.NonResourceRule{{Verbs: all, NonResourceURLs: all}}
		}
	})
}

func reviewSelf(c call) error {
	review := &authenticationv1.SelfSubjectReview{}
	return answerReview(c, review, func() {
		groups := []string{administrators, "system:authenticated"}
		review.Status.UserInfo = authenticationv1.UserInfo{Username: c.user(), Groups: groups}
		if c.impersonated() != "" {
			review.Status.UserInfo = authenticationv1.UserInfo{Username: c.impersonated()}
		}
	})
}

// administrators is Kubernetes' group for those who may do anything.
const administrators = "system:masters"

// user is the name of the client's kubeconfig. Access to the socket equals root.
func (c call) user() string {
	if c.TLS == nil {
		return "root"
	}
	return c.TLS.PeerCertificates[0].Subject.CommonName
}

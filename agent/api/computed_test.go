package api_test

import (
	"net/http"
	"strings"
	"testing"
	"time"
)

func TestReviewsAndHealthChecks(t *testing.T) {
	withServer(t, func(s *server) {
		for _, path := range []string{"/healthz", "/livez", "/readyz"} {
			s.get(path, "ok")
		}
		s.get("/version/", `"major":"1"`)
		s.get("/apis", "authorization.k8s.io/v1", "metrics.k8s.io/v1beta1")
		const reviews = "/apis/authorization.k8s.io/v1"
		s.get(reviews, "SelfSubjectRulesReview")
		s.want("POST", reviews+"/selfsubjectaccessreviews", plain, `{}`, 201, `"allowed":true`)
		s.want("POST", reviews+"/selfsubjectaccessreviews", plain, `[`, 400)
		s.want("POST", reviews+"/selfsubjectrulesreviews", plain, `{}`, 201, `"resources":["*"]`)
		s.want("POST", reviews+"/subjectaccessreviews", plain, `{"spec": {"user": "ann"}}`, 201, `"allowed":false`)
		s.want("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", plain, `{}`, 201, `"username":"root"`)

		s.client.Transport = impersonating{s.client.Transport}
		s.want("POST", reviews+"/selfsubjectaccessreviews", plain, `{}`, 201, `"allowed":false`)
		s.get(reviews, "SelfSubjectRulesReview")
		s.want("POST", pods, plain, bare, 403, "leave out --as")
		s.want("POST", "/berth/v1/apply", plain, `[]`, 403, "leave out --as")
		for _, path := range []string{"/api/v1/nodes", "/apis/events.k8s.io/v1/events", "/apis/metrics.k8s.io/v1beta1/pods", "/berth/v1/backup"} {
			s.want("GET", path, "", "", 403, "leave out --as")
		}
	})
}

type impersonating struct{ http.RoundTripper }

func (i impersonating) RoundTrip(r *http.Request) (*http.Response, error) {
	r.Header.Set("Impersonate-User", "ann")
	return i.RoundTripper.RoundTrip(r)
}

func TestResourceMetrics(t *testing.T) {
	withServer(t, func(s *server) {
		const metrics = "/apis/metrics.k8s.io/v1beta1"
		s.want("POST", deployments, plain, web, 201)
		s.want("POST", pods, plain, bare, 201)
		s.get(metrics+"/namespaces/default/pods/p", `"window":"1s"`, `{"name":"a","usage":{"cpu":"250m","memory":"10Mi"}}`)
		time.Sleep(10 * time.Second)
		selected := s.get(metrics+"/pods?labelSelector=app", `"kind":"PodMetricsList"`, `"window":"10s"`, `"cpu":"250m"`)
		if strings.Contains(selected, `"name":"p"`) {
			t.Errorf("a pod without the label is in %s", selected)
		}
		s.get(metrics+"/namespaces/other/pods", `"items":[]`)
		s.want("GET", metrics+"/namespaces/default/pods/none", "", "", 404)
		s.want("GET", metrics+"/pods?watch=1", "", "", 405)
		s.get(metrics+"/nodes", `"kind":"NodeMetrics"`, `"usage":{"cpu":"`)
	})
}

func TestEventsInTheirOwnGroup(t *testing.T) {
	withServer(t, func(s *server) {
		s.want("POST", deployments, plain, web, 201)
		const events = "/apis/events.k8s.io/v1/namespaces/default/events"
		parts := []string{`"apiVersion":"events.k8s.io/v1"`, `"regarding":{"kind":"Deployment"`, `"note":"Scaled up`}
		s.get(events, parts...)
		s.get(events+"?watch=1&timeoutSeconds=1", parts...)
		s.want("GET", events+"/none", "", "", 404)
	})
}

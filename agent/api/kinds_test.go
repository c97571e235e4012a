package api_test

import (
	"strings"
	"testing"
	"time"

	"berth/agent/agenttest"
	"berth/agent/api"
)

const (
	namespaces = "/api/v1/namespaces"
	configMaps = namespaces + "/default/configmaps"
	secrets    = namespaces + "/default/secrets"
	volumes    = "/api/v1/persistentvolumes"
	claim      = `{"metadata": {"name": "data"}, "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}}`
)

func TestDeletingANamespace(t *testing.T) {
	withServer(t, func(s *server) {
		const shop = namespaces + "/shop"
		s.want("POST", shop+"/configmaps?dryRun=All", plain, `{"metadata": {"name": "c"}}`, 201)
		s.want("GET", shop, "", "", 404)
		s.want("POST", "/apis/apps/v1/namespaces/shop/deployments", plain, web, 201)
		s.want("POST", shop+"/persistentvolumeclaims", plain, claim, 201)
		s.want("POST", shop+"/configmaps", plain, `{"metadata": {"name": "c"}}`, 201)
		s.want("POST", pods, plain, bare, 201)
		s.get(shop, `"phase":"Active"`)
		s.want("POST", namespaces+"/Not_A_Name/configmaps", plain, `{"metadata": {"name": "c"}}`, 422, "metadata.namespace")

		s.want("DELETE", namespaces+"/default", "", "", 403)
		s.want("DELETE", shop, "", "", 403, "berth delete pvc data -n shop")
		s.want("DELETE", namespaces, "", "", 403)
		s.get(shop+"/pods", `"phase":"Running"`)

		s.want("DELETE", shop+"/persistentvolumeclaims/data", "", "", 200)
		s.want("PATCH", "/apis/apps/v1/namespaces/shop/deployments/web", strategic, `{"spec": {"replicas": 2}}`, 200)
		s.stubborn()
		s.want("DELETE", shop, "", "", 200, `"phase":"Terminating"`)
		s.want("POST", shop+"/configmaps", plain, `{"metadata": {"name": "late"}}`, 403, "being terminated")
		time.Sleep(time.Minute)
		s.want("GET", shop, "", "", 404)
		for _, left := range []string{shop + "/pods", shop + "/configmaps", shop + "/events", "/apis/apps/v1/replicasets"} {
			s.get(left, `"items":[]`)
		}
		s.get(pods+"/p", `"phase":"Running"`)
	})
}

func TestAClaimOutlastsItsPods(t *testing.T) {
	withServer(t, func(s *server) {
		const claims = namespaces + "/default/persistentvolumeclaims"
		s.want("POST", volumes, plain, `{"metadata": {"name": "disk", "namespace": "stray"},
			"spec": {"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "2Gi"}, "hostPath": {"path": "/srv/disk"}}}`, 201)
		s.want("GET", namespaces+"/stray", "", "", 404)
		s.want("GET", namespaces+"/default/persistentvolumes", "", "", 404)
		s.want("POST", pods, plain, strings.Replace(bare, `"spec": {`, `"spec": {"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}], `, 1), 201)
		owned := `"ownerReferences": [{"apiVersion": "v1", "kind": "Pod", "name": "p", "uid": "1"}], "name"`
		s.want("POST", claims, plain, strings.Replace(claim, `"name"`, owned, 1), 201, "it goes only when it is deleted itself")
		s.want("PUT", claims+"/data", plain, claim, 200, `"volumeName":"disk"`, `"phase":"Bound"`)

		s.want("DELETE", volumes+"/disk", "", "", 200)
		s.want("DELETE", claims+"/data", "", "", 200)
		s.want("PATCH", claims+"/data", merge, `{"metadata": {"finalizers": null}}`, 200, "pvc-protection")
		time.Sleep(time.Minute)
		s.get(claims+"/data", "deletionTimestamp")
		s.get(volumes+"/disk", `"phase":"Bound"`)
		s.want("DELETE", pods+"/p", "", "", 200)
		time.Sleep(time.Minute)
		s.want("GET", claims+"/data", "", "", 404)
		s.want("GET", volumes+"/disk", "", "", 404)
	})
}

func TestAChangeOfConfigRollsOnlyThoseWhoAsk(t *testing.T) {
	withServer(t, func(s *server) {
		user := strings.Replace(web, `"image": "a:v1"`, `"image": "a:v1", "envFrom": [{"configMapRef": {"name": "c"}}, {"secretRef": {"name": "s"}}]`, 1)
		s.want("POST", configMaps, plain, `{"metadata": {"name": "c"}, "data": {"a": "1"}}`, 201)
		s.want("POST", secrets, plain, `{"metadata": {"name": "s"}, "stringData": {"b": "1"}}`, 201, `"data":{"b":"MQ=="}`)
		s.want("POST", deployments, plain, strings.ReplaceAll(user, `"web"`, `"still"`), 201)
		asks := strings.Replace(user, `"name": "web"`, `"name": "web", "annotations": {"berth/roll-on-config-change": "true"}`, 1)
		s.want("POST", deployments, plain, asks, 201)
		for _, step := range []struct{ method, path, contentType, body, revision string }{
			{"PATCH", configMaps + "/c", merge, `{"metadata": {"labels": {"x": "y"}}}`, "1"},
			{"PATCH", configMaps + "/c?dryRun=All", merge, `{"data": {"a": "2"}}`, "1"},
			{"PATCH", configMaps + "/c", merge, `{"data": {"a": "2"}}`, "2"},
			{"PATCH", secrets + "/s", merge, `{"stringData": {"b": "2"}}`, "3"},
			{"POST", api.ApplyPath, plain, `[{"name": "f", "manifest": ` + asks + `}]`, "3"},
			{"PUT", deployments + "/web", plain, asks, "3"},
			{"DELETE", configMaps + "/c", "", "", "3"},
		} {
			s.want(step.method, step.path, step.contentType, step.body, 200)
			s.get(deployments+"/web", `revision":"`+step.revision+`"`, `"availableReplicas":1`)
		}
		s.get(deployments+"/still", `revision":"1"`)
	})
}

func TestNoErrorShowsASecret(t *testing.T) {
	withServer(t, func(s *server) {
		const value, encoded = "hunter2", "aHVudGVyMg"
		s.want("POST", secrets, plain, `{"metadata": {"name": "s"}, "immutable": true, "stringData": {"a": "hunter2"}}`, 201)
		for _, bad := range []struct {
			method, path, contentType, body string
			code                            int
		}{
			{"POST", secrets, plain, `{"metadata": {"name": "t"}, "data": {"a": "hunter2!"}}`, 400},
			{"POST", secrets, plain, `{"metadata": {"name": "t"}, "stringData": ["hunter2"]}`, 400},
			{"POST", secrets, plain, `{"stringData": {"a": "hunter2"`, 400},
			{"POST", secrets, plain, `{"metadata": {"name": "t"}, "type": "kubernetes.io/dockercfg", "stringData": {".dockercfg": "hunter2"}}`, 422},
			{"PATCH", secrets + "/s", merge, `{"stringData": {"a": "hunter22"}}`, 422},
			{"PATCH", secrets + "/s", strategic, `{"data": {"$patch": "other", "a": "hunter2"}}`, 422},
			{"PATCH", secrets + "/s", "application/json-patch+json", `[{"op": "put", "path": "/data/a", "value": "hunter2"}]`, 422},
			{"POST", api.ApplyPath, plain, `[{"manifest": {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}, "stringData": {"b": "hunter2"}}}]`, 422},
		} {
			if answer := s.want(bad.method, bad.path, bad.contentType, bad.body, bad.code); strings.Contains(answer, value) || strings.Contains(answer, encoded) {
				t.Errorf("%s: %s", bad.body, answer)
			}
		}
	})
}

// stubborn makes every container sit out its grace period.
func (s *server) stubborn() {
	s.Runtime.Do(func(w *agenttest.World) {
		for _, c := range w.Containers {
			c.Stubborn = true
		}
	})
}

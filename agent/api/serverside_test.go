package api_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth/agent/agenttest"
	"berth/agent/api"
	"berth/specs"
	"berth/store"
)

const (
	serverSide = "application/apply-patch+yaml"
	shop       = deployments + "/shop"
	shared     = configMaps + "/shared"
)

// shopYAML takes further fields of the container, and of the spec.
func shopYAML(image, container, spec string) string {
	return fmt.Sprintf(`
apiVersion: apps/v1
kind: Deployment
metadata: {name: shop, annotations: {berth/auto-rollback: "true"}}
spec:
  selector: {matchLabels: {app: shop}}
  template:
    metadata: {labels: {app: shop}}
    spec:
      containers:
      - {name: a, image: %q, %s}
  %s`, image, container, spec)
}

func sharedYAML(data string) string {
	return "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: shared}\ndata: {" + data + "}"
}

// applyAs applies on the server. Further options may follow the manager's name.
func (s *server) applyAs(manager, path, body string, code int, parts ...string) string {
	s.t.Helper()
	return s.want("PATCH", path+"?fieldManager="+manager, serverSide, body, code, parts...)
}

// berthApply applies a manifest as berth apply and the manifest folder do.
func (s *server) berthApply(manifest string) {
	s.t.Helper()
	document, err := specs.YAMLToJSON([]byte(manifest))
	s.must(err)
	body, err := json.Marshal([]api.Source{{Name: "test", Manifest: document}})
	s.must(err)
	s.want("POST", api.ApplyPath, plain, string(body), 200)
}

func (s *server) entries(path string) []metav1.ManagedFieldsEntry {
	s.t.Helper()
	var obj metav1.PartialObjectMetadata
	s.must(json.Unmarshal([]byte(s.get(path)), &obj))
	return obj.ManagedFields
}

// wantOwners checks who owns a field of some name, as "manager" or "manager/subresource".
func (s *server) wantOwners(path, field string, want ...string) {
	s.t.Helper()
	var got []string
	for _, entry := range s.entries(path) {
		if strings.Contains(entry.FieldsV1.GetRawString(), `"f:`+field+`"`) {
			got = append(got, strings.TrimSuffix(entry.Manager+"/"+entry.Subresource, "/"))
		}
	}
	slices.Sort(got)
	if !slices.Equal(got, want) {
		s.t.Fatalf("%s is owned by %q, want %q", field, got, want)
	}
}

func (s *server) lacks(path, part string) {
	s.t.Helper()
	if answer := s.get(path); strings.Contains(answer, part) {
		s.t.Fatalf("%s is in %s", part, answer)
	}
}

func TestServerSideApplyKnowsWhoSetWhat(t *testing.T) {
	withServer(t, func(s *server) {
		s.applyAs("one&dryRun=All", shared, sharedYAML("a: x"), 201, `"manager":"one"`)
		s.want("GET", shared, "", "", 404)
		s.applyAs("one", shared, sharedYAML("a: x, b: x, c: x"), 201)
		s.applyAs("two", shared, sharedYAML("c: x"), 200)
		s.wantOwners(shared, "c", "one", "two")
		s.applyAs("two", shared, sharedYAML("a: z, c: x"), 409,
			`Apply failed with 1 conflict: conflict with \"one\": .data.a`, `"reason":"FieldManagerConflict"`)
		s.applyAs("two&force=true&dryRun=All", shared, sharedYAML("a: z, c: x"), 200, `"a":"z"`)
		s.wantOwners(shared, "a", "one")
		s.applyAs("two&force=true", shared, sharedYAML("a: z, c: x"), 200)
		s.applyAs("one", shared, sharedYAML(""), 200, `"data":{"a":"z","c":"x"}`)
	})
}

func TestServerSideApplyMergesListsByTheirKeys(t *testing.T) {
	withServer(t, func(s *server) {
		const ports = "ports: [{containerPort: 53}, {containerPort: 53, protocol: UDP}]"
		s.applyAs("helm", shop, shopYAML("a:v1", ports+", env: [{name: A}], args: [one]", ""), 201)
		s.applyAs("other", shop, shopYAML("a:v1", "env: [{name: B}], args: [two]", ""), 409, ".args")
		s.applyAs("other", shop, shopYAML("a:v1", "env: [{name: B}]", ""), 200, `"env":[{"name":"A"},{"name":"B"}]`)
		s.applyAs("helm", shop, shopYAML("a:v1", "ports: [{containerPort: 53, protocol: UDP}]", ""), 200,
			`"image":"a:v1","ports":[{"containerPort":53,"protocol":"UDP"}],"env":[{"name":"B"}]`)
		s.applyAs("helm", shop, shopYAML("a:v1", "env: [{name: A}, {name: A}]", ""), 400, "duplicate entries")

		s.lacks(pods, "managedFields")
		s.lacks("/apis/apps/v1/replicasets", "managedFields")
	})
}

func TestAnApplyThatChangesNothingIsNoWrite(t *testing.T) {
	withServer(t, func(s *server) {
		const respelt = `resources: {limits: {cpu: 0.5}}, volumeMounts: [{name: v, mountPath: "/a&b"}]`
		manifest := strings.Replace(shopYAML("a:v1", respelt, ""), "containers:", "volumes: [{name: v}]\n      containers:", 1)
		s.applyAs("helm", shop, manifest+"\nstatus: {replicas: 7}", 201)
		s.wantOwners(shop, "status")
		s.applyAs("labeller", shop, "{apiVersion: apps/v1, kind: Deployment, metadata: {labels: {a: b}}}", 200)
		s.restart()
		time.Sleep(time.Minute)
		before := versionIn(t, s.get(shop))
		if after := versionIn(t, s.applyAs("helm", shop, manifest, 200)); after != before {
			t.Errorf("the version went from %s to %s", before, after)
		}
	})
}

func TestEveryWriteKeepsManagedFieldsTrue(t *testing.T) {
	withServer(t, func(s *server) {
		s.want("POST", deployments+"?fieldManager=creator", "application/yaml", shopYAML("a:v1", "", ""), 201)
		s.wantOwners(shop, "image", "creator")
		s.want("PUT", shop+"?fieldManager=replacer", "application/yaml", shopYAML("a:v2", "", ""), 200)
		s.wantOwners(shop, "image", "replacer")
		s.want("PATCH", shop, merge, `{"spec": {"minReadySeconds": 1}}`, 200)
		s.wantOwners(shop, "minReadySeconds", "Go-http-client")
		s.berthApply(shopYAML("a:v3", "", ""))
		s.wantOwners(shop, "image", "kubectl-client-side-apply")
		s.wantOwners(shop, "selector", "creator")

		s.want("PATCH", shop+"/scale?fieldManager=hand", merge, `{"spec": {"replicas": 2}}`, 200)
		s.applyAs("helm", shop, shopYAML("a:v3", "", "replicas: 1"), 409, `\"hand\" with subresource \"scale\"`)
		const scale = "{apiVersion: autoscaling/v1, kind: Scale, metadata: {name: shop}, spec: {replicas: 0}}"
		s.applyAs("kubectl", shop+"/scale", scale, 409, ".spec.replicas")
		s.applyAs("kubectl&force=true", shop+"/scale", scale, 200, `"kind":"Scale"`)
		s.wantOwners(shop, "replicas", "kubectl/scale")
		s.get(shop, `"spec":{"replicas":0`, `\"image\":\"a:v3\"`)

		s.want("PATCH", shop, merge, `{"metadata": {"managedFields": [{}]}}`, 200)
		s.want("PATCH", shop, merge, `{"spec": {"minReadySeconds": 2}}`, 200)
		s.lacks(shop, "managedFields")

		s.want("POST", pods+"?fieldManager=run", plain, bare, 201)
		const debug = "{apiVersion: v1, kind: Pod, metadata: {labels: {a: b}}, spec: {ephemeralContainers: [{name: e, image: 'a:v1'}]}}"
		s.applyAs("debug", pods+"/p/ephemeralcontainers", debug, 200)
		s.wantOwners(pods+"/p", "ephemeralContainers", "debug/ephemeralcontainers")
		s.wantOwners(pods+"/p", "labels")
	})
}

func TestAnAutoscalerIsOneObjectInBothVersions(t *testing.T) {
	withServer(t, func(s *server) {
		const (
			v1     = "/apis/autoscaling/v1/namespaces/default/horizontalpodautoscalers/a"
			v2     = "/apis/autoscaling/v2/namespaces/default/horizontalpodautoscalers/a"
			rest   = "kind: HorizontalPodAutoscaler, metadata: {name: a}, spec: {scaleTargetRef: {kind: A, name: a}, maxReplicas: 2, "
			memory = "metrics: [{type: Resource, resource: {name: memory, target: {type: Utilization, averageUtilization: 9}}}]"
		)
		s.applyAs("helm", v1, "{apiVersion: autoscaling/v1, "+rest+"targetCPUUtilizationPercentage: 50}}", 201)
		s.applyAs("helm", v1, "{apiVersion: autoscaling/v1, "+rest+"targetCPUUtilizationPercentage: 60}}", 200)
		s.restart()
		s.get(v1, `"targetCPUUtilizationPercentage":60`)
		s.get(v2, `"averageUtilization":60`)
		s.want("PATCH", v2, merge, `{"spec": {"targetCPUUtilizationPercentage": 1}}`, 422, "use metrics")

		s.applyAs("helm", v2, "{apiVersion: autoscaling/v2, "+rest+memory+"}}", 200)
		s.lacks(v2, `"cpu"`)
		s.want("PATCH", v1, merge, `{"spec": {"targetCPUUtilizationPercentage": 70}}`, 200)
		s.get(v2, `"averageUtilization":70`, `"averageUtilization":9`)
	})
}

func TestTheHandOverFromClientSideApply(t *testing.T) {
	withServer(t, func(s *server) {
		s.berthApply(shopYAML("a:v1", "", "replicas: 1"))
		s.want("PATCH", shop, merge, `{"spec": {"replicas": 2}}`, 200)
		s.lacks(shop, "managedFields")

		s.applyAs("helm", shop, shopYAML("a:v2", "", ""), 409, `conflict with \"kubectl-client-side-apply\"`)
		s.applyAs("kubectl", shop, shopYAML("a:v2", "", "replicas: 1"), 409, `conflict with \"before-first-apply\"`)
		s.applyAs("kubectl", shop, shopYAML("a:v2", "", ""), 200, `"replicas":2`, `\"image\":\"a:v2\"`)
		s.wantOwners(shop, "image", "kubectl")
		s.wantOwners(shop, "replicas", "before-first-apply")
	})
}

func TestServerSideApplyInTwoVersions(t *testing.T) {
	withServer(t, func(s *server) {
		const alpha = "/apis/apps.kruise.io/v1alpha1/namespaces/default/clonesets/shop"
		beta := strings.Replace(alpha, "v1alpha1", "v1beta1", 1)
		in := func(version, strategy string) string {
			manifest := shopYAML("a:v1", "", "updateStrategy: "+strategy)
			return strings.Replace(manifest, "apps/v1\nkind: Deployment", "apps.kruise.io/"+version+"\nkind: CloneSet", 1)
		}
		s.applyAs("one", alpha, in("v1alpha1", "{partition: 1, maxSurge: 2}"), 201)
		s.applyAs("two", beta, in("v1beta1", "{rollingUpdate: {partition: 0}}"), 409, ".spec.updateStrategy.partition")
		s.applyAs("two", beta, in("v1alpha1", "{}"), 400)
		s.applyAs("one", beta, in("v1beta1", "{rollingUpdate: {partition: 1}}"), 200, `"partition":1`)
		s.lacks(alpha, `"maxSurge":2`)
	})
}

func TestServerSideApplyAfterAnAutomaticRollback(t *testing.T) {
	withServer(t, func(s *server) {
		s.Runtime.Do(func(w *agenttest.World) {
			w.Prepare = func(c *agenttest.Container) { c.Ready = !strings.HasSuffix(c.Config.Image, ":bad") }
		})
		const probed = "readinessProbe: {exec: {command: [ready]}}"
		release := func(image, container string) {
			s.applyAs("helm", shop, shopYAML(image, probed+container, "progressDeadlineSeconds: 20"), 200)
			time.Sleep(time.Minute)
		}
		s.applyAs("helm", shop, shopYAML("a:v1", probed+", env: [{name: DEBUG}]", ""), 201)
		time.Sleep(time.Minute)
		release("a:bad", "")
		s.get(shop, `"type":"RolledBack"`, `"name":"DEBUG"`)
		release("a:v2", "")
		s.lacks(shop, "DEBUG")

		s.want("PATCH", shop, strategic, `{"spec": {"template": {"spec": {"containers": [{"name": "a", "image": "a:bad"}]}}}}`, 200)
		time.Sleep(time.Minute)
		s.wantOwners(shop, "image", "helm")
		s.get(shop, `"type":"RolledBack"`)
		release("a:v2", "")
		s.lacks(shop, `"type":"RolledBack"`)
	})
}

func TestBadServerSideApplies(t *testing.T) {
	withServer(t, func(s *server) {
		s.applyAs("", shared, sharedYAML(""), 422, "fieldManager: Required")
		s.applyAs(strings.Repeat("x", 129), shared, sharedYAML(""), 422, "fieldManager: Too long")
		s.want("PATCH", shared+"?force=true", merge, "{}", 422, "force: Forbidden")
		s.applyAs("a", shared, "data: {}", 400, "apiVersion and kind")
		s.applyAs("a", shared, sharedYAML("")+"\ndota: {}", 400, "dota", "unknown field")
		s.applyAs("a", shared, sharedYAML("'a b': c"), 422)
		s.applyAs("a", configMaps+"/other", sharedYAML(""), 400, "not what the URL names")
		withMetadata := func(field string) string { return strings.Replace(sharedYAML(""), "{name", "{"+field+", name", 1) }
		s.applyAs("a", shared, withMetadata("managedFields: [{manager: b}]"), 400, "managedFields must be nil")
		s.applyAs("a", shared, withMetadata("uid: gone"), 409)
		s.want("GET", shared, "", "", 404)
		s.applyAs("a", shared, sharedYAML("a: b"), 201)
		s.applyAs("a", shared, withMetadata("resourceVersion: '1'"), 409, "has been modified")

		const secret = "{apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: {pin: 91827}}"
		if answer := s.applyAs("a", secrets+"/s", secret, 400); strings.Contains(answer, "91827") {
			t.Errorf("the error has the Secret's value: %s", answer)
		}
	})
}

func TestYAMLBodies(t *testing.T) {
	withServer(t, func(s *server) {
		const yaml = "application/yaml"
		saved := "\uFEFF---\r\n" + strings.ReplaceAll(sharedYAML("a: b"), "\n", "\r\n")
		s.want("POST", configMaps, yaml, saved, 201, `"data":{"a":"b"}`)
		s.want("PUT", shared, yaml, sharedYAML("a: c")+"\n---\n"+sharedYAML("a: d"), 400, "more than one document")
		s.want("PUT", shared, yaml, "# nothing", 400, "no document")
		s.want("PUT", shared, yaml, sharedYAML("a: c, a: d"), 400, "line 4")
		s.want("PUT", shared, yaml, "data: &self {a: *self}", 413)
		s.want("DELETE", shared, yaml, "dryRun: [All]", 200)
		s.get(shared, `"data":{"a":"b"}`)
		s.want("DELETE", shared, yaml, "", 200)
	})
}

func TestOnlyAWholeManifestReleasesAHold(t *testing.T) {
	withServer(t, func(s *server) {
		key := specs.Deployments.Key("default", "shop")
		wantHeld := func(want bool) {
			t.Helper()
			if record, _ := s.Store.Get(key); record.Held != want {
				t.Fatalf("held: got %v, want %v", record.Held, want)
			}
		}
		s.applyAs("helm", shop, shopYAML("a:v1", "", ""), 201)
		s.must(s.Store.Update(func(tx *store.Tx) error {
			record, _ := tx.Get(key)
			record.Object, record.Held = specs.Copy(record.Object), true
			tx.Put(record)
			return nil
		}))
		s.applyAs("labeller", shop, "{apiVersion: apps/v1, kind: Deployment, metadata: {labels: {a: b}}}", 200)
		wantHeld(true)
		s.applyAs("helm", shop, shopYAML("a:v1", "", ""), 200)
		wantHeld(false)
	})
}

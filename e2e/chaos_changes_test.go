package e2e

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

// The workloads of TestChaos, whose pods have these names in the label app.
const (
	rollingApp   = "web"   // a Deployment with a rolling update
	sidecarApp   = "multi" // one that is recreated, with an init container and two others
	rollbackApp  = "shop"  // one whose claim is rolled back with it
	statefulApp  = "db"
	daemonApp    = "node"
	bystanderPod = "bystander" // it is neither changed nor killed
)

const chaosCompletions = 3

type workload struct {
	version  string
	replicas int
}

// desiredState has the changes that the agent has accepted.
type desiredState struct {
	workloads map[string]workload
	// routed is the app that the Ingress leads to, or "" if there is no Ingress.
	routed string
	// admitted is the app that the NetworkPolicy lets reach sidecarApp, and blocked is one that it does not.
	admitted, blocked string
	// snapshots has the claim of each VolumeSnapshot of this round.
	snapshots map[string]string
	// rollback is for rollbackApp, which changes at most once in a round.
	rollback rollbackState
}

type rollbackState struct {
	changed bool
	// version and data are those from before the last release, if that can still be undone.
	version, data string
	// displaced is the data that this round's rollback takes out of the claim.
	displaced string
}

func (c *chaos) deployAll() {
	c.desiredState = desiredState{
		workloads: map[string]workload{
			rollingApp: {"v1", 2}, sidecarApp: {"v1", 1}, rollbackApp: {"v1", 1}, statefulApp: {"v1", 2}, daemonApp: {"v1", 1},
		},
		routed: rollingApp, admitted: daemonApp, blocked: rollingApp, snapshots: map[string]string{},
	}
	c.history = history{data: map[string]string{}, lastLine: map[string]int{}}
	manifests := []string{keptClaim, c.ingress(), c.policy(), barePod(bystanderPod, "image: localhost/demo:v1, args: [tick]")}
	for app := range c.workloads {
		manifests = append(manifests, c.manifest(app), serviceOf(app))
	}
	c.deploy(manifests...)
	c.bystanderPID = c.running()[idOf(c.pod(bystanderPod))]
}

func (c *chaos) manifest(app string) string {
	w := c.workloads[app]
	image := "image: localhost/demo:" + w.version
	server := "name: app, " + image + ", " + httpProbe
	owner := server + ", args: [own, /data/owners], volumeMounts: [{name: data, mountPath: /data}]"
	replicas := fmt.Sprint("replicas: ", w.replicas)
	const recreate = ", strategy: {type: Recreate}"

	kind, annotations, spec, podSpec := "Deployment", "", replicas, "containers: [{"+server+"}]"
	switch app {
	case sidecarApp:
		spec += recreate
		podSpec = fmt.Sprintf(`initContainers: [{name: first, %[2]s, args: [exit, "0"]}],
			containers: [{%[1]s}, {name: ticker, %[2]s, args: [tick]}]`, server, image)
	case rollbackApp:
		annotations = `berth/rollback-data: "true"`
		spec += recreate
		podSpec = "containers: [{" + owner + "}], volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]"
	case statefulApp:
		kind = "StatefulSet"
		spec += ", serviceName: " + app + `, volumeClaimTemplates: [{metadata: {name: data},
			spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}}]`
		podSpec = "containers: [{" + owner + "}]"
	case daemonApp:
		kind, spec = "DaemonSet", ""
	}
	return fmt.Sprintf(`{apiVersion: apps/v1, kind: %[2]s, metadata: {name: %[1]s, annotations: {%[3]s}}, spec: {
		selector: {matchLabels: {app: %[1]s}}, template: {metadata: {labels: {app: %[1]s}}, spec: {%[4]s}}, %[5]s}}`,
		app, kind, annotations, podSpec, spec)
}

func serviceOf(app string) string {
	headless := map[string]string{statefulApp: "clusterIP: None"}[app]
	return fmt.Sprintf(`{apiVersion: v1, kind: Service, metadata: {name: %[1]s},
		spec: {selector: {app: %[1]s}, ports: [{port: 80, targetPort: 8080}], %[2]s}}`, app, headless)
}

func (c *chaos) ingress() string {
	return fmt.Sprintf(`{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: front},
		spec: {defaultBackend: {service: {name: %s, port: {number: 80}}}}}`, c.routed)
}

func (c *chaos) policy() string {
	return networkPolicy("guard", fmt.Sprintf(
		"podSelector: {matchLabels: {app: %s}}, ingress: [{from: [{podSelector: {matchLabels: {app: %s}}}]}]",
		sidecarApp, c.admitted))
}

func allChanges() []step {
	return []step{
		func(c *chaos) bool { return c.release(rollingApp) },
		func(c *chaos) bool { return c.release(pick(c, sidecarApp, daemonApp)) },
		func(c *chaos) bool { return c.release(statefulApp) },
		(*chaos).releaseWithData,
		(*chaos).rollBackWithData,
		(*chaos).scale,
		(*chaos).relabel,
		(*chaos).reroute,
		(*chaos).reversePolicy,
		(*chaos).takeSnapshot,
	}
}

func (c *chaos) release(app string) bool {
	w := c.workloads[app]
	others := slices.DeleteFunc([]string{"v1", "v2", "v3"}, func(version string) bool { return version == w.version })
	w.version = pick(c, others...)
	c.workloads[app] = w
	c.logStep("release %s %s", app, w.version)
	c.apply(c.manifest(app))
	return true
}

func (c *chaos) releaseWithData() bool {
	if c.rollback.changed {
		return false
	}
	c.rollback = rollbackState{changed: true, version: c.workloads[rollbackApp].version, data: c.data["data"]}
	return c.release(rollbackApp)
}

func (c *chaos) rollBackWithData() bool {
	before := c.rollback
	if before.changed || before.version == "" {
		return false
	}
	c.rollback = rollbackState{changed: true, displaced: c.data["data"]}
	c.workloads[rollbackApp] = workload{before.version, 1}
	c.data["data"] = before.data
	c.logStep("roll %s back to %s, with its data", rollbackApp, before.version)
	c.berth("rollout", "undo", "deployment/"+rollbackApp, "--data")
	return true
}

func (c *chaos) scale() bool {
	app, kind, replicas := rollingApp, "deployment", 1+c.IntN(3)
	if c.IntN(2) == 0 {
		app, kind, replicas = statefulApp, "statefulset", c.IntN(3)
	}
	c.workloads[app] = workload{c.workloads[app].version, replicas}
	c.logStep("scale %s to %d", app, replicas)
	c.berth("scale", kind+"/"+app, "--replicas", fmt.Sprint(replicas))
	return true
}

// relabel takes a pod away from its workload. The pod of rollbackApp would go on writing to its successor's claim.
func (c *chaos) relabel() bool {
	pods := c.podsOf(pick(c, rollingApp, sidecarApp, statefulApp, daemonApp))
	if len(pods) == 0 {
		return false
	}
	name := pick(c, pods...).Name
	c.logStep("relabel %s", name)
	_, err := try("", berthPath(), "label", "pod", name, "app=released", "--overwrite")
	if err != nil && !strings.Contains(err.Error(), "not found") {
		c.Fatal(err)
	}
	return true
}

func (c *chaos) reroute() bool {
	others := slices.DeleteFunc([]string{rollingApp, sidecarApp, rollbackApp, daemonApp, ""}, func(app string) bool { return app == c.routed })
	c.routed = pick(c, others...)
	c.logStep("route to %q", c.routed)
	if c.routed == "" {
		c.berth("delete", "ingress/front")
	} else {
		c.apply(c.ingress())
	}
	return true
}

func (c *chaos) reversePolicy() bool {
	c.admitted, c.blocked = c.blocked, c.admitted
	c.logStep("admit %s", c.admitted)
	c.apply(c.policy())
	return true
}

func (c *chaos) takeSnapshot() bool {
	name, claim := fmt.Sprint("before-", c.caused+1), pick(c, slices.Sorted(maps.Keys(c.data))...)
	c.snapshots[name] = claim
	c.logStep("snapshot %s as %s", claim, name)
	c.apply(fmt.Sprintf(`{apiVersion: snapshot.storage.k8s.io/v1, kind: VolumeSnapshot, metadata: {name: %s},
		spec: {source: {persistentVolumeClaimName: %s}}}`, name, claim))
	return true
}

// startJobs makes a Job, and a CronJob that fires within a second and then once a minute.
func (c *chaos) startJobs() {
	spec := func(app string, completions int) string {
		return fmt.Sprintf(`{completions: %d, parallelism: 2, template: {metadata: {labels: {app: %s}}, spec: {
			restartPolicy: Never, containers: [{name: app, image: "localhost/demo:v1", args: [exit, "0"]}]}}}`, completions, app)
	}
	c.logStep("start the Jobs")
	c.jobsBegan = time.Now()
	c.apply("{apiVersion: batch/v1, kind: Job, metadata: {name: task}, spec: "+spec("task", chaosCompletions)+"}",
		"{apiVersion: batch/v1, kind: CronJob, metadata: {name: tick}, spec: {schedule: '@every 1s', "+
			"jobTemplate: {spec: "+spec("tick", 1)+"}}}")
}

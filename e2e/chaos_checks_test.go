package e2e

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth/agent/pod"
	"berth/specs"
	"berth/specs/snapshot"
)

// history is what TestChaos has seen in earlier rounds.
type history struct {
	// data is what each claim must begin with.
	data map[string]string
	// lastLine is the last number that was read from the log of a container, by its ID.
	lastLine     map[string]int
	bystanderPID int
	jobsBegan    time.Time
}

func (c *chaos) podsOf(app string) []*corev1.Pod {
	return slices.DeleteFunc(list[*corev1.Pod](c.host, specs.Pods), func(p *corev1.Pod) bool { return p.Labels["app"] != app })
}

// finishJobs checks that each pod of a Job was counted once and that no minute got two Jobs, and deletes them.
func (c *chaos) finishJobs() {
	var complete []*batchv1.Job
	eventually(c.host, "the owners of complete Jobs", func() map[string]bool {
		c.deleteStragglers()
		complete = nil
		owners := map[string]bool{}
		for _, job := range list[*batchv1.Job](c.host, specs.Jobs) {
			if job.Status.CompletionTime != nil {
				complete = append(complete, job)
				owners[job.Spec.Template.Labels["app"]] = true
			}
		}
		return owners
	}, map[string]bool{"task": true, "tick": true})

	for _, job := range complete {
		phases := map[corev1.PodPhase]int32{}
		for _, p := range list[*corev1.Pod](c.host, specs.Pods) {
			if metav1.IsControlledBy(p, job) {
				phases[p.Status.Phase]++
			}
		}
		equal(c.host, job.Name+"'s succeeded pods", phases[corev1.PodSucceeded], *job.Spec.Completions)
		equal(c.host, job.Name+"'s count of succeeded pods", job.Status.Succeeded, *job.Spec.Completions)
		equal(c.host, job.Name+"'s count of failed pods", job.Status.Failed, phases[corev1.PodFailed])
	}
	runs := len(list[*batchv1.Job](c.host, specs.Jobs)) - 1
	if minutes := int(time.Now().Unix()/60-c.jobsBegan.Unix()/60) + 1; runs > minutes {
		c.Fatalf("the CronJob has %d Jobs for %d minutes", runs, minutes)
	}
	c.berth("delete", "job/task", "cronjob/tick", "--wait=false")
}

// deleteStragglers deletes the pods that have left their workload, and those in a back-off, which is right but is
// not worth waiting for.
func (c *chaos) deleteStragglers() {
	backsOff := func(s corev1.ContainerStatus) bool {
		return s.State.Waiting != nil && s.State.Waiting.Reason == "CrashLoopBackOff"
	}
	for _, p := range list[*corev1.Pod](c.host, specs.Pods) {
		statuses := slices.Concat(p.Status.InitContainerStatuses, p.Status.ContainerStatuses)
		if p.DeletionTimestamp == nil && (p.Labels["app"] == "released" || slices.ContainsFunc(statuses, backsOff)) {
			c.logStep("delete %s", p.Name)
			c.berth("delete", "pod", p.Name, "--wait=false", "--ignore-not-found")
		}
	}
}

func (c *chaos) check() {
	c.converge()
	c.logStep("the pods are ready")
	c.checkSnapshots()
	c.checkNothingLeaks()
	checkBlocked := c.checkPolicy()
	c.checkNames()
	c.checkRoute()
	c.checkClaims()
	c.checkLog(c.podsOf(sidecarApp)[0], "ticker")
	c.checkBystander()
	checkBlocked()
	c.rollback.changed, c.rollback.displaced = false, ""
}

// converge waits until the wanted pods are ready. A status may be older than a kill, so its containers must run too.
func (c *chaos) converge() {
	want := map[string]int{"/v1 Ready": 1} // the bystander
	for app, w := range c.workloads {
		if w.replicas > 0 {
			want[app+"/"+w.version+" Ready"] = w.replicas
		}
	}
	eventually(c.host, "pods", func() map[string]int {
		c.deleteStragglers()
		got := map[string]int{}
		var ids []string
		for _, p := range list[*corev1.Pod](c.host, specs.Pods) {
			got[p.Labels["app"]+"/"+summaryOf(p)]++
			for _, status := range p.Status.ContainerStatuses {
				ids = append(ids, pod.IDOf(status.ContainerID))
			}
		}
		if !maps.Equal(got, want) {
			return got
		}
		running, programs := c.running(), pidsOf("app")
		for _, id := range ids {
			if !slices.Contains(programs, running[id]) {
				got[id+" does not run"]++
			}
		}
		return got
	}, want)
}

// checkSnapshots reads this round's snapshots from the disk, and deletes them.
func (c *chaos) checkSnapshots() {
	want := map[string]string{}
	for name, claim := range c.snapshots {
		want[name] = c.data[claim]
	}
	if c.rollback.displaced != "" {
		want[specs.Displaced] = c.rollback.displaced
	}
	var names []string
	eventually(c.host, "the snapshots' data", func() map[string]string {
		names = nil
		got, onDisk := map[string]string{}, snapshotsOnDisk()
		for _, s := range list[*snapshot.VolumeSnapshot](c.host, specs.VolumeSnapshots) {
			key := cmp.Or(s.Labels[specs.SnapshotReasonLabel], s.Name)
			if key == specs.BeforeRollout {
				continue
			}
			names = append(names, s.Name)
			got[key] = "not ready"
			if s.IsReady() {
				data := onDisk[s.Name]
				got[key] = data[:min(len(data), len(want[key]))] // a pod may have added to it
			}
		}
		return got
	}, want)
	if len(names) > 0 {
		c.berth(append([]string{"delete", "volumesnapshots"}, names...)...)
	}
	clear(c.snapshots)
}

// snapshotsOnDisk returns the file that each snapshot has of its claim, by the snapshot's name.
func snapshotsOnDisk() map[string]string {
	found := map[string]string{}
	folders, _ := filepath.Glob(statePath("claims/.snapshots/*"))
	for _, folder := range folders {
		var info struct {
			Name string
			// After stays in the file if the agent is killed just after a rollback's exchange.
			After struct{ Name string }
		}
		text, _ := os.ReadFile(filepath.Join(folder, "info.json"))
		data, _ := os.ReadFile(filepath.Join(folder, "data", "owners"))
		if json.Unmarshal(text, &info) == nil {
			found[cmp.Or(info.After.Name, info.Name)] = string(data)
		}
	}
	return found
}

func (c *chaos) checkNothingLeaks() {
	pods, routes := 1, 0 // the bystander
	for _, w := range c.workloads {
		pods += w.replicas
	}
	if c.routed != "" {
		routes++
	}
	containers := pods + 1 // sidecarApp runs two
	c.awaitResources(pods, 1)
	eventually(c.host, "what else is on the host", func() map[string]int {
		return map[string]int{
			"programs":    processes("app"),
			"relays":      processes("berth-relay"),
			"ingresses":   len(ingresses()),
			"supervisors": processes("sh\n"),
			"FIFOs":       count("/run/berth/subprocesses/relay/output/*"),
			"watchdogs":   processes("exe\n"),
			"frozen":      frozenCgroups(),
			"Jobs":        len(list[*batchv1.Job](c.host, specs.Jobs)),
			"snapshots with no object": count(statePath("claims/.snapshots/*")) -
				len(list[specs.Object](c.host, specs.VolumeSnapshots)),
		}
	}, map[string]int{
		"programs": containers, "relays": 1, "ingresses": routes, "supervisors": 1 + routes, "FIFOs": containers,
		"watchdogs": 0, "frozen": 0, "Jobs": 0, "snapshots with no object": 0,
	})
}

func frozenCgroups() (n int) {
	parent := os.Getenv("BERTH_CGROUP_PARENT")
	v1, _ := filepath.Glob("/sys/fs/cgroup/freezer" + parent + "/*/freezer.state")
	v2, _ := filepath.Glob("/sys/fs/cgroup" + parent + "/*/cgroup.freeze")
	for _, path := range slices.Concat(v1, v2) {
		if state, _ := os.ReadFile(path); slices.Contains([]string{"FREEZING\n", "FROZEN\n", "1\n"}, string(state)) {
			n++
		}
	}
	return n
}

// awaitAnswerOf waits until a GET is answered by one of an app's pods, with the app's version.
func (c *chaos) awaitAnswerOf(app, url string) {
	c.Helper()
	pods, want := c.podsOf(app), c.workloads[app].version+" of "+app
	eventually(c.host, "the answer to "+url, func() string {
		answer, err := tryGet(url)
		version, name, _ := strings.Cut(strings.TrimSpace(answer), " ")
		if err == nil && slices.ContainsFunc(pods, func(p *corev1.Pod) bool { return p.Name == name }) {
			return version + " of " + app
		}
		return fmt.Sprint(answer, err)
	}, want)
}

func (c *chaos) fetchURL(client, address string) string {
	return c.podsOf(client)[0].Status.PodIP + ":8080/fetch?" + address
}

// checkPolicy checks the client that is admitted. The other's request is dropped and would take seconds to fail, so
// it goes on beside the other checks, until the returned function is called.
func (c *chaos) checkPolicy() (checkBlocked func()) {
	c.awaitAnswerOf(sidecarApp, c.fetchURL(c.admitted, sidecarApp))

	ctx, cancel := context.WithCancel(c.Context())
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+c.fetchURL(c.blocked, sidecarApp), nil)
	c.must(err)
	answered := make(chan bool, 1)
	go func() {
		response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
		if err == nil {
			_ = response.Body.Close()
		}
		answered <- err == nil && response.StatusCode == http.StatusOK
	}()
	return func() {
		cancel()
		equal(c.host, c.blocked+" reaches "+sidecarApp, <-answered, false)
	}
}

func (c *chaos) checkNames() {
	for _, app := range []string{rollingApp, rollbackApp} {
		c.awaitAnswerOf(app, c.fetchURL(daemonApp, app))
	}
	want := map[string]string{statefulApp + "-0": "NXDOMAIN", statefulApp + "-1": "NXDOMAIN"}
	for _, p := range c.podsOf(statefulApp) {
		want[p.Name] = p.Status.PodIP
	}
	network := pick(c, "udp", "tcp")
	eventually(c.host, "the StatefulSet's names", func() map[string]string {
		got := map[string]string{}
		for name := range want {
			got[name] = lookUp(network, clusterDNS, name+"."+statefulApp+".default.svc.cluster.local.")
		}
		return got
	}, want)
}

func (c *chaos) checkRoute() {
	if c.routed == "" {
		c.awaitIngress("front", "refused")
		return
	}
	c.awaitAnswerOf(c.routed, "127.0.0.1/")
}

// checkClaims reads the file that each process with a claim locks, and then signs with its host name and the time.
func (c *chaos) checkClaims() {
	read := func(p *corev1.Pod, claim string) string {
		data := c.getFrom(*p, "/read?/data/owners")
		if !strings.HasPrefix(data, c.data[claim]) {
			c.Fatalf("the claim %s has lost data: it had %q, and has %q", claim, c.data[claim], data)
		}
		c.data[claim] = data
		return data
	}
	for _, p := range c.podsOf(statefulApp) {
		data := read(p, "data-"+p.Name)
		for line := range strings.Lines(data) {
			if !strings.HasPrefix(line, p.Name+" ") {
				c.Fatalf("the claim of %s was used by another pod, or by two at once: %q", p.Name, data)
			}
		}
	}
	data := read(c.podsOf(rollbackApp)[0], "data")
	if c.rollback.displaced != "" && strings.HasPrefix(data, c.rollback.displaced) {
		c.Fatalf("the data was not rolled back: %q", data)
	}
}

// checkLog reads the numbers that a container has printed since the last round, and waits for there to be some.
func (c *chaos) checkLog(p *corev1.Pod, container string) {
	isIt := func(s corev1.ContainerStatus) bool { return s.Name == container }
	id := p.Status.ContainerStatuses[slices.IndexFunc(p.Status.ContainerStatuses, isIt)].ContainerID
	seen, tail := c.lastLine[id], 2000
	eventually(c.host, "the log of "+p.Name+" grows", func() bool {
		lines := strings.Fields(c.berth("logs", p.Name, "-c", container, "--tail", strconv.Itoa(tail)))
		if len(lines) == 0 {
			return false
		}
		first, err := strconv.Atoi(lines[0])
		c.must(err)
		if first > seen+1 && len(lines) >= tail { // a log that grows meanwhile gives more
			tail *= 4
			return false
		}
		first = min(first, seen+1)
		for i, line := range lines {
			if line != strconv.Itoa(first+i) {
				c.Fatalf("the log of %s has %s where %d belongs: %q", p.Name, line, first+i, lines[max(i-5, 0):min(i+5, len(lines))])
			}
		}
		c.lastLine[id] = first + len(lines) - 1
		return c.lastLine[id] > seen
	}, true)
}

func (c *chaos) checkBystander() {
	p := c.podsOf("")[0]
	equal(c.host, "the bystander's restarts", p.Status.ContainerStatuses[0].RestartCount, 0)
	equal(c.host, "its process runs", slices.Contains(pidsOf("app"), c.bystanderPID), true)
	c.checkLog(p, "app")
}

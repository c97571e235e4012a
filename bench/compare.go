package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"regexp"
	"strconv"
	"syscall"
	"time"

	"berth/internal/load"
)

const (
	// restTime passes before memory and idle CPU are measured, the latter for idleTime.
	restTime, idleTime = 10 * time.Second, 20 * time.Second
	ingressLoadTime    = 10 * time.Second
)

// figures are one peer's samples. Times are in seconds, and sizes in MiB.
type figures struct {
	Start, ReadyOne, ReadyTwenty, Update, Restart, Job, OrderedStart, OrderedUpdate []float64
	RequestRate, RequestMicroseconds                                                []float64
	Memory, MemoryAfterLoad, MemoryWithRuntime, IdlePercent, Binaries               []float64
	Sent, Lost                                                                      int64
}

// compare measures Kubernetes, and berth with each OCI runtime, and prints the medians side by side.
func compare() {
	var k, runc, crun figures
	must(json.Unmarshal(onThrowawayHost("kubernetes"), &k)) // first, since it is the one that may lack a program
	must(json.Unmarshal(onThrowawayHost("runc"), &runc))
	must(json.Unmarshal(onThrowawayHost("crun"), &crun))
	printRow := func(name, format string, of func(figures) []float64, ratio func(theirs, ours float64) float64) {
		theirs := median(of(k))
		fmt.Printf("| %s | "+format+" |", name, theirs)
		for _, ours := range []float64{median(of(runc)), median(of(crun))} {
			fmt.Printf(" "+format+" (%.1f) |", ours, ratio(theirs, ours))
		}
		fmt.Println()
	}
	cost := func(name, format string, of func(figures) []float64) {
		printRow(name, format, of, func(theirs, ours float64) float64 { return theirs / ours })
	}
	const seconds, size = "%.2f s", "%.0f MiB"
	printHeader("", "Kubernetes", "berth with runc (times better)", "berth with crun")
	cost("Apply to ready, 1 replica", seconds, func(f figures) []float64 { return f.ReadyOne })
	cost("Apply to ready, 20 replicas", seconds, func(f figures) []float64 { return f.ReadyTwenty })
	cost("Rolling update of 10, under load", seconds, func(f figures) []float64 { return f.Update })
	fmt.Printf("| Requests lost in those updates | %s | %s | %s |\n", k.losses(), runc.losses(), crun.losses())
	cost("Killed container to serving again", seconds, func(f figures) []float64 { return f.Restart })
	cost("A Job of 50 pods", seconds, func(f figures) []float64 { return f.Job })
	cost("A StatefulSet of 5: start", seconds, func(f figures) []float64 { return f.OrderedStart })
	cost("A StatefulSet of 5: update", seconds, func(f figures) []float64 { return f.OrderedUpdate })
	printRow("Ingress: requests a second", "%.0f", func(f figures) []float64 { return f.RequestRate },
		func(theirs, ours float64) float64 { return ours / theirs })
	cost("Ingress: CPU for each", "%.0f µs", func(f figures) []float64 { return f.RequestMicroseconds })
	cost("Daemon's start to first pod ready", seconds, func(f figures) []float64 { return f.Start })
	cost("Manager's memory with 20 pods (PSS)", size, func(f figures) []float64 { return f.Memory })
	cost("The same, after the Ingress's load", size, func(f figures) []float64 { return f.MemoryAfterLoad })
	cost("The same, with containerd and its shims", size, func(f figures) []float64 { return f.MemoryWithRuntime })
	cost("Manager's idle CPU, 20 probes a second", "%.1f%%", func(f figures) []float64 { return f.IdlePercent })
	cost("Binaries", size, func(f figures) []float64 { return f.Binaries })
}

func (f *figures) losses() string { return fmt.Sprintf("%d of %d", f.Lost, f.Sent) }

// measurePeer prints a peer's figures as JSON.
func measurePeer(ctx context.Context, start func(context.Context) peer) {
	addNodeAddress()
	p := start(ctx)
	var f figures
	stage := func(name string, measure func(peer), times int) {
		for range times {
			log.Printf("%s: %s", p.cli, name)
			measure(p)
		}
	}
	stage("start", f.measureStart, 1)
	stage("at rest", f.measureRest, 1)
	stage("a Deployment", f.measureDeployment, *repeats)
	stage("a Job and a StatefulSet", f.measureOtherWorkloads, *repeats)
	stage("an Ingress", f.measureIngress, *repeats)
	f.Binaries = append(f.Binaries, p.binariesMiB())
	must(json.NewEncoder(os.Stdout).Encode(f))
}

func (f *figures) measureStart(p peer) {
	await("the API", func() bool {
		if p.tryApply(webOf(1, "v1")) == nil {
			return true
		}
		time.Sleep(time.Since(p.started) / 20) // each try takes processor time from the start
		return false
	})
	run(p.cli, "rollout", "status", "deployment/web", "--timeout=5m")
	f.Start = append(f.Start, time.Since(p.started).Seconds())
}

func (f *figures) measureRest(p peer) {
	p.roll(20, "v1")
	time.Sleep(restTime)
	managers := processes(isManager)
	before := cpuOf(managers...)
	time.Sleep(idleTime)
	f.IdlePercent = append(f.IdlePercent, 100*(cpuOf(managers...)-before).Seconds()/idleTime.Seconds())
	f.Memory = append(f.Memory, memoryOf(managers...))
	p.remove("deployment/web")
}

func (f *figures) measureDeployment(p peer) {
	f.ReadyOne = append(f.ReadyOne, p.roll(1, "v1"))
	awaitAnswer(serviceURL)
	time.Sleep(2 * time.Second)
	victim := servers()[0]
	f.Restart = append(f.Restart, timed(func() {
		must(syscall.Kill(int(victim), syscall.SIGKILL))
		await("the server to die", func() bool { return len(victim.read("environ")) == 0 })
		awaitAnswer(serviceURL)
	}).Seconds())
	p.remove("deployment/web")

	f.ReadyTwenty = append(f.ReadyTwenty, p.roll(20, "v1"))
	p.roll(10, "v1")
	time.Sleep(3 * time.Second)
	requests := load.Start(serviceURL, 20, 100*time.Millisecond)
	time.Sleep(time.Second)
	f.Update = append(f.Update, p.roll(10, "v2"))
	time.Sleep(time.Second)
	sent, lost := requests.Stop()
	f.Sent += sent
	f.Lost += int64(len(lost))
	p.remove("deployment/web")
}

func (f *figures) measureOtherWorkloads(p peer) {
	f.Job = append(f.Job, p.timeApply(jobOf("batch", 50), "wait", "--for=condition=Complete", "job/batch"))
	p.remove("job/batch")
	rollSet := func(version string) float64 {
		return p.timeApply(probedWorkloadOf("StatefulSet", "db", 5, version), "rollout", "status", "statefulset/db")
	}
	f.OrderedStart = append(f.OrderedStart, rollSet("v1"))
	f.OrderedUpdate = append(f.OrderedUpdate, rollSet("v2"))
	p.remove("statefulset/db")
}

func (f *figures) measureIngress(p peer) {
	p.roll(20, "v1")
	must(p.tryApply(routeOf("web", "/")))
	awaitAnswer(ingressURL)
	time.Sleep(2 * time.Second)
	managers := processes(isManager)
	before := cpuOf(managers...)
	duration := fmt.Sprint("--duration=", ingressLoadTime)
	report := run("wrk", "--threads=1", "--connections=32", duration, "--header=Host: web.test", ingressURL)
	used := cpuOf(managers...) - before
	count := regexp.MustCompile(`(\d+) requests in`).FindSubmatch(report)
	if count == nil || bytes.Contains(report, []byte("Non-2xx")) || bytes.Contains(report, []byte("Socket errors")) {
		log.Fatalf("requests through the Ingress have failed:\n%s", report)
	}
	requests := check(strconv.ParseFloat(string(count[1]), 64))
	f.RequestRate = append(f.RequestRate, requests/ingressLoadTime.Seconds())
	f.RequestMicroseconds = append(f.RequestMicroseconds, float64(used.Microseconds())/requests)

	time.Sleep(restTime)
	memory := memoryOf(managers...)
	f.MemoryAfterLoad = append(f.MemoryAfterLoad, memory)
	f.MemoryWithRuntime = append(f.MemoryWithRuntime, memory+memoryOf(processes(isRuntime)...))
}

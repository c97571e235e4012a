package agent_test

import (
	"context"
	"flag"
	"fmt"
	"io/fs"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"berth/agent/agenttest"
	"berth/specs"
)

var cronJobDays = flag.Int("cronjob-days", 0, "run TestACronJobLeavesTheNodeFlat for this many days, and print a table")

// footprint is what a node holds at one moment.
type footprint struct {
	heapKiB, storeKiB          int64
	objects, files, goroutines int
}

func (h *host) footprint() (f footprint) {
	for _, kind := range specs.Kinds() {
		if records, _ := h.Store.List(kind, ""); kind != specs.Events { // their number goes up and down below its limit
			f.objects += len(records)
		}
	}
	h.must(filepath.WalkDir(h.Folder, func(path string, entry fs.DirEntry, err error) error {
		f.files++
		if err != nil || path != h.StorePath() {
			return err
		}
		info, err := entry.Info()
		if err == nil {
			f.storeKiB = info.Size() >> 10
		}
		return err
	}))
	runtime.GC()
	runtime.GC() // the first leaves the contents of each sync.Pool
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	f.heapKiB = int64(memory.HeapAlloc >> 10)
	f.goroutines = runtime.NumGoroutine()
	return f
}

// TestACronJobLeavesTheNodeFlat is not parallel, because it measures the whole process. "make bench" runs its long
// form. The short one ends before the events have reached their limit, so it compares only the counts.
func TestACronJobLeavesTheNodeFlat(t *testing.T) {
	inBubble(t, func(h *host) {
		const day = 24 * 60
		h.apply(`{apiVersion: batch/v1, kind: CronJob, metadata: {name: tick},
			spec: {schedule: "* * * * *", jobTemplate: {spec: ` + jobSpecYAML("v1", "backoffLimit: 0") + "}}}")
		h.pass(time.Second)
		runs := 0
		runUntil := func(total int) footprint {
			for ; runs < total; runs++ {
				h.pass(time.Minute)
				h.exitAll(int32(runs % 5 / 4)) // every fifth pod fails, and its Job with it
			}
			equal(h, "processes ever started", h.starts(), total)
			return h.footprint()
		}
		if *cronJobDays == 0 {
			first, last := runUntil(10), runUntil(30)
			equal(h, "objects and files", []int{last.objects, last.files}, []int{first.objects, first.files})
			return
		}
		fmt.Println("| After days | Jobs run | Live heap | Goroutines | Files | Store |\n|---|---|---|---|---|---|")
		var first footprint
		for i, days := range []int{1, (1 + *cronJobDays) / 2, *cronJobDays} {
			f := runUntil(days * day)
			fmt.Printf("| %d | %d | %d KiB | %d | %d | %d KiB |\n", days, runs, f.heapKiB, f.goroutines, f.files, f.storeKiB)
			if i == 0 {
				first = f
			}
			equal(h, "objects, files and goroutines",
				[]int{f.objects, f.files, f.goroutines}, []int{first.objects, first.files, first.goroutines})
			if f.heapKiB > first.heapKiB+1024 || f.storeKiB > 2*first.storeKiB { // bbolt doubles its file
				t.Errorf("the node has grown from %+v to %+v", first, f)
			}
		}
	}, func(n *agenttest.Node) {
		n.Beside = func(ctx context.Context) { n.Store.MaintainCopy(ctx, func(error) {}) }
	})
}

func TestARolloutRewritesNeitherTheRoutesNorThePolicies(t *testing.T) {
	onHost(t, func(h *host) {
		h.apply(deploymentYAML("web", "v1", 2), routedService, ingressYAML("web"), policyYAML("all", "podSelector: {}"))
		h.wantBackend("2 endpoints")
		rewrites := func() []int { return []int{h.WholeIngressStates(), h.filter().Replaced} }
		before := rewrites()
		h.apply(deploymentYAML("web", "v2", 3))
		h.pass(time.Minute)
		h.wantBackend("3 endpoints")
		equal(h, "whole states of the ingress, and whole tables of policies", rewrites(), before)
	})
}

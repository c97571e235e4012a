package agent_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"berth/agent/agenttest"
	"berth/agent/images"
)

// withBackgroundTasks adds what the daemon runs beside the agent at long intervals, and that could write a file.
func withBackgroundTasks(t *testing.T) func(*agenttest.Node) {
	wantNoError := func(err error) {
		if err != nil {
			t.Error(err)
		}
	}
	return func(n *agenttest.Node) {
		withFolder(n)
		followFolder := n.Beside
		n.Beside = func(ctx context.Context) {
			var tasks sync.WaitGroup
			defer tasks.Wait()
			collector := images.Collector{Store: n.Store, Runtime: n.Runtime, Problems: n.Agent}
			tasks.Go(func() { followFolder(ctx) })
			tasks.Go(func() { collector.Run(ctx, func(string, string) {}) })
			tasks.Go(func() { n.Store.MaintainCopy(ctx, wantNoError) })
			for ctx.Err() == nil {
				wantNoError(n.Store.FillReserve())
				select {
				case <-ctx.Done():
				case <-time.After(time.Minute):
				}
			}
		}
	}
}

// changeTimes has the real time of the last change to each of the node's files and folders.
func (h *host) changeTimes() map[string]string {
	times := map[string]string{}
	h.must(fs.WalkDir(os.DirFS(h.Folder), ".", func(name string, _ fs.DirEntry, err error) error {
		var stat syscall.Stat_t
		err = errors.Join(err, syscall.Lstat(filepath.Join(h.Folder, name), &stat))
		times[name] = fmt.Sprint(stat.Ctim)
		return err
	}))
	return times
}

func TestASettledNodeChangesNoFile(t *testing.T) {
	onHost(t, func(h *host) {
		h.file("web.yaml", serviceYAML("web", port80), deploymentYAML("web", "v1", 2))
		h.apply(claimOf("db"), databaseOf("db"), coreYAML("ConfigMap", "c", "data: {a: b}"),
			podYAML("p", v1+", volumeMounts: [{name: c, mountPath: /c}]", "volumes: [{name: c, configMap: {name: c}}]"))
		h.pass(5 * time.Second)
		h.wantPods("v1 Running", "v1 Running", "v1 Running", "v1 Running")
		before := h.changeTimes()
		for _, name := range []string{"berth.db", "berth.db.copy", "claim-owners/default/db", "run0/services.json"} {
			equal(h, "whether there is a "+name, before[name] != "", true)
		}
		h.wantNoWrites(31 * time.Minute) // past every period that the agent has, and six of its resyncs
		equal(h, "change times", h.changeTimes(), before)
	}, withBackgroundTasks(t))
}

// TestNoKindKeepsANodeWriting has the sample of every kind, but for a CronJob that is not yet due.
func TestNoKindKeepsANodeWriting(t *testing.T) {
	onHost(t, func(h *host) {
		samples, err := filepath.Glob("../specs/testdata/kinds/*.yaml")
		h.must(err)
		for _, path := range slices.DeleteFunc(samples, func(path string) bool { return filepath.Base(path) == "cronjob.yaml" }) {
			text, err := os.ReadFile(path)
			h.must(err)
			h.apply(string(text))
		}
		h.apply(deploymentYAML("web", "v1", 2), routedService, ingressYAML("web"), cronJobYAML(`schedule: "@yearly"`))
		h.pass(15 * time.Minute)
		h.wantIngressOn(":80", ":443")
		before := h.changeTimes()
		h.wantNoWrites(31 * time.Minute)
		equal(h, "change times", h.changeTimes(), before)
	}, withBackgroundTasks(t))
}

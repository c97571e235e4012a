package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
)

// churn begins with enough rollouts to fill the history and the events.
func churn(ctx context.Context) {
	n := startRealNode(ctx)
	printHeader("After rollouts", "Memory", "Goroutines", "Descriptors", "Store")
	for rollouts := 1; rollouts <= 150; rollouts++ {
		n.deploy(workload{name: "web", version: fmt.Sprint("v", 1+rollouts%2), replicas: 3})
		if rollouts%50 != 0 {
			continue
		}
		memory := n.memory()
		response := check(http.Get("http://" + metricsAddress + "/metrics"))
		metrics, err := io.ReadAll(response.Body)
		must(errors.Join(err, response.Body.Close()))
		size := check(os.Stat(filepath.Join(os.Getenv("BERTH_STATE_DIR"), "berth.db"))).Size()
		fmt.Printf("| %d | %.1f MiB | %.0f | %.0f | %d KiB |\n",
			rollouts, memory, numberAfter(metrics, "go_goroutines"), numberAfter(metrics, "process_open_fds"), size>>10)
	}
}

// month runs a test of package agent at length, because only a test can have a fake clock.
func month(ctx context.Context) {
	cmd := exec.CommandContext(ctx, "bin/agent.test", "-test.run=^TestACronJobLeavesTheNodeFlat$", "-cronjob-days=30")
	cmd.Env = append(os.Environ(), "TMPDIR=/run", "GOGC=400") // for speed: its store is in memory, and it seldom collects
	cmd.Stdout = os.Stdout
	cmd.Stderr = os.Stderr
	must(cmd.Run())
}

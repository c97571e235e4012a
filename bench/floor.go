package main

import (
	"context"
	"fmt"
	"os"
	"path"
	goruntime "runtime"
	"sync"
	"time"

	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/pkg/cio"
	"github.com/containerd/containerd/v2/pkg/oci"
)

// floor measures the baseline, containerd alone, and berth alternately, so that both see the same noise.
func floor(ctx context.Context) {
	n := startRealNode(ctx)
	printHeader("Start", "containerd alone", "berth", "Ratio")
	for _, size := range []struct{ pods, repeats int }{{20, 5}, {200, 1}} {
		var alone, withBerth []time.Duration
		for range size.repeats {
			alone = append(alone, startAlone(ctx, size.pods))
			time.Sleep(time.Second) // the kernel frees network namespaces later
			web := workload{name: "web", version: "v1", replicas: size.pods}
			withBerth = append(withBerth, timed(func() { n.deploy(web) }))
			n.clear()
			time.Sleep(time.Second)
		}
		baseline, berth := median(alone).Seconds(), median(withBerth).Seconds()
		fmt.Printf("| %d pods | %.2f s | %.2f s | %.2f |\n", size.pods, baseline, berth, berth/baseline)
	}
}

func inParallel(count int, work func(int)) {
	var workers sync.WaitGroup
	indexes := make(chan int, count)
	for i := range count {
		indexes <- i
	}
	close(indexes)
	for range 2 * goruntime.NumCPU() {
		workers.Go(func() {
			for i := range indexes {
				work(i)
			}
		})
	}
	workers.Wait()
}

// startAlone times containers that have the least a program could use: a log file and an empty network namespace.
func startAlone(ctx context.Context, count int) time.Duration {
	image := check(runtime().GetImage(ctx, "localhost/demo:v1"))
	containers, tasks := make([]containerd.Container, count), make([]containerd.Task, count)
	defer inParallel(count, func(i int) {
		check(tasks[i].Delete(ctx, containerd.WithProcessKill))
		must(containers[i].Delete(ctx, containerd.WithSnapshotCleanup))
	})
	return timed(func() {
		inParallel(count, func(i int) {
			id := fmt.Sprint("floor-", i)
			cgroup := path.Join(os.Getenv("BERTH_CGROUP_PARENT"), id)
			spec := containerd.WithNewSpec(oci.WithImageConfig(image), oci.WithCgroup(cgroup))
			containers[i] = check(runtime().NewContainer(ctx, id, containerd.WithNewSnapshot(id, image), spec))
			tasks[i] = check(containers[i].NewTask(ctx, cio.LogFile(hostFile("floor.log"))))
			must(tasks[i].Start(ctx))
		})
	})
}

// startOneAlone shows how much of a restart's time is the runtime's, which grows with the host's mounts.
func startOneAlone(ctx context.Context) time.Duration {
	var starts []time.Duration
	for range samples {
		time.Sleep(settleTime)
		starts = append(starts, startAlone(ctx, 1))
	}
	return median(starts)
}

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

// floor takes turns between containerd alone and berth, so that both meet the same noise.
func floor(ctx context.Context) {
	n := startRealNode(ctx)
	defer n.kill()
	fmt.Println("| Start | containerd alone | berth | Ratio |\n|---|---|---|---|")
	for _, size := range []struct{ pods, repeats int }{{20, 7}, {200, 5}} {
		var alone, through []time.Duration
		for range size.repeats {
			alone = append(alone, startAlone(ctx, size.pods))
			time.Sleep(2 * time.Second) // the kernel frees network namespaces later
			through = append(through, timed(func() { n.deploy(workload{name: "web", version: "v1", replicas: size.pods}) }))
			n.clear()
			time.Sleep(2 * time.Second)
		}
		fmt.Printf("| %d pods | %.2f s | %.2f s | %.2f |\n", size.pods, median(alone).Seconds(), median(through).Seconds(), median(through).Seconds()/median(alone).Seconds())
	}
}

func inParallel(count int, work func(int)) {
	var workers sync.WaitGroup
	turns := make(chan int, count)
	for i := range count {
		turns <- i
	}
	close(turns)
	for range 2 * goruntime.NumCPU() {
		workers.Go(func() {
			for i := range turns {
				work(i)
			}
		})
	}
	workers.Wait()
}

// startAlone times containers that have the least a program could use: a log file and an empty network namespace.
func startAlone(ctx context.Context, count int) time.Duration {
	image := got(runtime().GetImage(ctx, "localhost/demo:v1"))
	containers, tasks := make([]containerd.Container, count), make([]containerd.Task, count)
	defer inParallel(count, func(i int) {
		got(tasks[i].Delete(ctx, containerd.WithProcessKill))
		must(containers[i].Delete(ctx, containerd.WithSnapshotCleanup))
	})
	return timed(func() {
		inParallel(count, func(i int) {
			id := fmt.Sprint("floor-", i)
			containers[i] = got(runtime().NewContainer(ctx, id, containerd.WithNewSnapshot(id, image),
				containerd.WithNewSpec(oci.WithImageConfig(image), oci.WithCgroup(path.Join(os.Getenv("BERTH_CGROUP_PARENT"), id)))))
			tasks[i] = got(containers[i].NewTask(ctx, cio.LogFile(scratch("floor.log"))))
			must(tasks[i].Start(ctx))
		})
	})
}

// startOneAlone shows how much of a restart's time is the runtime's, which grows with the host's mounts.
func startOneAlone(ctx context.Context) time.Duration {
	var starts []time.Duration
	for range small {
		time.Sleep(settling)
		starts = append(starts, startAlone(ctx, 1))
	}
	return median(starts)
}

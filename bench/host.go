package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	containerd "github.com/containerd/containerd/v2/client"

	"berth/agent/client"
)

const (
	berthBinary       = "bin/berth"
	demoImages        = "bin/demo-images.tar"
	containerdAddress = "/run/containerd/containerd.sock"
	metricsAddress    = "127.0.0.1:9100"
)

func hostFile(name string) string { return filepath.Join(os.Getenv("BERTH_HOST_DIR"), name) }

func spawn(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Stderr = check(os.OpenFile(hostFile("daemons.log"), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600))
	must(cmd.Start())
	return cmd
}

// runtime is the host's containerd, which is started when it is first needed.
var runtime = sync.OnceValue(func() *containerd.Client {
	config := fmt.Sprintf(`version = 2
root = %q
disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]
`, hostFile("containerd"))
	must(os.WriteFile(hostFile("containerd.toml"), []byte(config), 0o600))
	spawn("containerd", "--config", hostFile("containerd.toml"), "--log-level", "warn")
	return check(containerd.New(containerdAddress, containerd.WithDefaultNamespace("berth")))
})

// realNode is bin/berth on that containerd.
type realNode struct {
	node
	agent *exec.Cmd
}

func startRealNode(ctx context.Context) *realNode {
	check(runtime().Version(ctx))
	crash := func(id string) {
		container := check(runtime().LoadContainer(ctx, id))
		task := check(container.Task(ctx, nil))
		must(task.Kill(ctx, syscall.SIGKILL))
	}
	n := &realNode{node: node{Client: client.AtSocket("/run/berth/berth.sock"), ctx: ctx, crash: crash}}
	n.start()
	check(n.Import(ctx, check(os.Open(demoImages))))
	return n
}

func (n *realNode) start() {
	n.agent = spawn(berthBinary, "agent", "--oci-runtime=runc", "--metrics-address", metricsAddress)
	await("the agent", func() bool {
		versions, _ := n.Versions(n.ctx)
		return versions.Containerd != ""
	})
}

func (n *realNode) kill() {
	must(n.agent.Process.Kill())
	_ = n.agent.Wait() // it was killed
}

// memory is that of the agent alone, in MiB, once it has been idle for long enough to give a burst's back.
func (n *realNode) memory() float64 {
	time.Sleep(4 * time.Second)
	return memoryOf(process(n.agent.Process.Pid))
}

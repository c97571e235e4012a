package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"sync"
	"syscall"
	"time"

	containerd "github.com/containerd/containerd/v2/client"

	"berth/agent/client"
)

const (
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
	check(n.Import(ctx, check(os.Open("bin/demo-images.tar"))))
	return n
}

func (n *realNode) start() {
	n.agent = spawn("bin/berth", "agent", "--metrics-address", metricsAddress)
	await("the agent", func() bool {
		versions, _ := n.Versions(n.ctx)
		return versions.Containerd != ""
	})
}

func (n *realNode) kill() {
	must(n.agent.Process.Kill())
	_ = n.agent.Wait() // it was killed
}

// numberAfter returns the number that follows a name at the start of a line.
func numberAfter(text []byte, name string) float64 {
	match := regexp.MustCompile(`(?m)^` + name + `\s+(\S+)`).FindSubmatch(text)
	return check(strconv.ParseFloat(string(match[1]), 64))
}

// memory is the agent's proportional set size in KiB, once it is idle.
func (n *realNode) memory() float64 {
	time.Sleep(5 * time.Second)
	return numberAfter(check(os.ReadFile(fmt.Sprintf("/proc/%d/smaps_rollup", n.agent.Process.Pid))), "Pss:")
}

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

func scratch(name string) string { return filepath.Join(os.Getenv("BERTH_HOST_DIR"), name) }

func spawn(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Stderr = got(os.OpenFile(scratch("daemons.log"), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600))
	must(cmd.Start())
	return cmd
}

// runtime is the host's containerd, which is started when it is first needed.
var runtime = sync.OnceValue(func() *containerd.Client {
	config := fmt.Sprintf("version = 2\nroot = %q\ndisabled_plugins = [\"io.containerd.grpc.v1.cri\", \"io.containerd.internal.v1.opt\"]\n", scratch("containerd"))
	must(os.WriteFile(scratch("containerd.toml"), []byte(config), 0o600))
	spawn("containerd", "--config", scratch("containerd.toml"), "--log-level", "warn")
	return got(containerd.New(containerdAddress, containerd.WithDefaultNamespace("berth")))
})

// realNode is bin/berth on that containerd.
type realNode struct {
	node
	agent *exec.Cmd
}

func startRealNode(ctx context.Context) *realNode {
	got(runtime().Version(ctx))
	n := &realNode{node: node{Client: client.AtSocket("/run/berth/berth.sock"), ctx: ctx, crash: func(id string) {
		must(got(got(runtime().LoadContainer(ctx, id)).Task(ctx, nil)).Kill(ctx, syscall.SIGKILL))
	}}}
	n.start()
	got(n.Import(ctx, got(os.Open("bin/demo-images.tar"))))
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

// figure returns the number that follows a name at the start of a line.
func figure(text []byte, name string) float64 {
	return got(strconv.ParseFloat(string(regexp.MustCompile(`(?m)^` + name + `\s+(\S+)`).FindSubmatch(text)[1]), 64))
}

// memory is the agent's proportional set size in KiB, once it has come to rest.
func (n *realNode) memory() float64 {
	time.Sleep(5 * time.Second)
	return figure(got(os.ReadFile(fmt.Sprintf("/proc/%d/smaps_rollup", n.agent.Process.Pid))), "Pss:")
}

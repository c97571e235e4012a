package main

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"log"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"berth/internal/ociimage"
)

const (
	// nodeAddress is the throwaway host's own, on a link that leads nowhere.
	nodeAddress = "192.0.2.1"
	serviceURL  = "http://" + nodeAddress + ":30080/"
	ingressURL  = "http://" + nodeAddress + "/"
)

// peer is berth or Kubernetes, driven by a command with kubectl's verbs.
type peer struct {
	cli string
	// programs are all that it brings beside the runtime.
	programs []string
	// started is when its first daemon was started. By then containerd runs, and has the images.
	started time.Time
}

func startBerthWith(ociRuntime string) func(context.Context) peer {
	return func(ctx context.Context) peer {
		// crun refuses a host that has controllers in both versions of cgroups. Most hosts have no such mount.
		_ = syscall.Unmount("/sys/fs/cgroup/unified", syscall.MNT_DETACH)
		check(runtime().Version(ctx))
		run("ctr", "--namespace=berth", "images", "import", demoImages)
		started := time.Now()
		spawn(berthBinary, "agent", "--oci-runtime", ociRuntime)
		return peer{berthBinary, []string{berthBinary}, started}
	}
}

func startKubernetes(ctx context.Context) peer {
	pause := map[string]v1.Config{"localhost/pause:v1": {Cmd: []string{"sleep"}}}
	must(ociimage.WriteArchive(hostFile("pause.tar"), check(ociimage.Base("bin/demo-app")), pause))
	must(os.Setenv("KUBECONFIG", hostFile("kubeconfig")))
	must(os.Setenv("KUBECACHEDIR", hostFile("kubecache")))
	must(os.Setenv("NO_PROXY", nodeAddress))
	script := exec.CommandContext(ctx, "scripts/one-node-kubernetes.sh", nodeAddress, demoImages, hostFile("pause.tar"))
	script.Stderr = os.Stderr
	output := check(script.StdoutPipe())
	must(script.Start())
	daemons, _ := bufio.NewReader(output).ReadString('\n') // if there is no line, the script has failed
	go func() { log.Fatal("Kubernetes has ended: ", script.Wait()) }()
	return peer{"kubectl", append(strings.Fields(daemons), "kubectl"), time.Now()}
}

// addNodeAddress gives the host an address and a default route, without which Kubernetes does not start.
func addNodeAddress() {
	run("ip", "link", "add", "eth0", "up", "type", "veth", "peer", "name", "eth0-peer")
	run("ip", "link", "set", "eth0-peer", "up")
	run("ip", "address", "add", nodeAddress+"/24", "dev", "eth0")
	run("ip", "route", "add", "default", "dev", "eth0")
}

func run(program string, args ...string) []byte {
	output, err := exec.Command(program, args...).CombinedOutput()
	if err != nil {
		log.Fatalf("%s %s: %v\n%s", program, strings.Join(args, " "), err, output)
	}
	return output
}

func (p peer) tryApply(manifests string) error {
	cmd := exec.Command(p.cli, "apply", "-f", "-")
	cmd.Stdin = strings.NewReader(manifests)
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s apply: %w\n%s", p.cli, err, output)
	}
	return nil
}

// timeApply returns the seconds from an apply to the end of a command that waits for its result.
func (p peer) timeApply(manifests string, wait ...string) float64 {
	return timed(func() {
		must(p.tryApply(manifests))
		run(p.cli, append(wait, "--timeout=5m")...)
	}).Seconds()
}

// roll returns the seconds until the Deployment has rolled out, and no other server is left.
func (p peer) roll(replicas int, version string) float64 {
	return timed(func() {
		p.timeApply(webOf(replicas, version), "rollout", "status", "deployment/web")
		await("the old servers to end", func() bool { return len(servers()) == replicas })
	}).Seconds()
}

// remove deletes a workload, and waits until the node has come to rest.
func (p peer) remove(workload string) {
	run(p.cli, "delete", workload, "--cascade=foreground")
	await("the containers to end", func() bool { return len(processes(isApp)) == 0 })
	time.Sleep(2 * time.Second)
}

func (p peer) binariesMiB() (total float64) {
	for _, program := range p.programs {
		total += float64(check(os.Stat(check(exec.LookPath(program)))).Size()) / (1 << 20)
	}
	return total
}

// servers are the demo's processes, but for those that stand in for Kubernetes' pause containers.
func servers() []process {
	return slices.DeleteFunc(processes(isApp), func(p process) bool {
		return !bytes.Contains(p.read("environ"), []byte("VERSION="))
	})
}

// awaitAnswer sends requests, each on a new connection, until one succeeds.
func awaitAnswer(url string) {
	client := http.Client{Timeout: 100 * time.Millisecond, Transport: &http.Transport{DisableKeepAlives: true}}
	request := check(http.NewRequest(http.MethodGet, url, nil))
	request.Host = "web.test"
	await("an answer from "+url, func() bool {
		response, err := client.Do(request)
		return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
	})
}

func probedWorkloadOf(kind, name string, replicas int, version string) string {
	return fmt.Sprintf(`---
{apiVersion: apps/v1, kind: %[1]s, metadata: {name: %[2]s}, spec: {replicas: %[3]d,
  selector: {matchLabels: {app: %[2]s}},
  template: {metadata: {labels: {app: %[2]s}}, spec: {containers: [{name: app, image: "localhost/demo:%[4]s",
    readinessProbe: {httpGet: {path: /ready, port: 8080}, periodSeconds: 1}}]}}}}
`, kind, name, replicas, version)
}

func webOf(replicas int, version string) string {
	return probedWorkloadOf("Deployment", "web", replicas, version) + `---
{apiVersion: v1, kind: Service, metadata: {name: web},
  spec: {type: NodePort, selector: {app: web}, ports: [{port: 80, targetPort: 8080, nodePort: 30080}]}}
`
}

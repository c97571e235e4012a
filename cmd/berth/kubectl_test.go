package main

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
	"k8s.io/apimachinery/pkg/types"

	"berth/agent/access"
	"berth/agent/agenttest"
	"berth/agent/api"
	"berth/agent/network"
	"berth/agent/pod"
)

func needKubectl(t *testing.T) {
	if _, err := exec.LookPath("kubectl"); err != nil {
		t.Skip("left out, because kubectl is not on PATH")
	}
	t.Parallel()
}

// kubectlRuntime is a fake runtime whose containers have a tar, and whose pods have a server on port 80.
type kubectlRuntime struct {
	*agenttest.Runtime
	files  sync.Map // of the containers, by path
	server net.Listener
}

// Exec knows the two tar commands of "kubectl cp", for one file.
func (l *kubectlRuntime) Exec(ctx context.Context, id string, p pod.Process) (int, error) {
	switch last := p.Command[len(p.Command)-1]; {
	case p.Command[0] != "tar":
		return l.Runtime.Exec(ctx, id, p)
	case p.Stdin == nil:
		stored, _ := l.files.LoadOrStore(last, []byte{})
		data, archive := stored.([]byte), tar.NewWriter(p.Stdout)
		err := archive.WriteHeader(&tar.Header{Name: last[1:], Size: int64(len(data)), Mode: 0o600})
		_, writeErr := archive.Write(data)
		return 0, errors.Join(err, writeErr, archive.Close())
	default:
		archive := tar.NewReader(p.Stdin)
		header, err := archive.Next()
		if err != nil {
			return 0, err
		}
		data, err := io.ReadAll(archive)
		l.files.Store(path.Join(last, header.Name), data)
		_, restErr := io.Copy(io.Discard, p.Stdin) // it ends only if the close signal gets through
		return 0, errors.Join(err, restErr)
	}
}

func (l *kubectlRuntime) Dial(ctx context.Context, _ types.UID, port uint16) (net.Conn, error) {
	if port != 80 {
		return nil, errors.New("nothing listens there")
	}
	return new(net.Dialer).DialContext(ctx, "tcp", l.server.Addr().String())
}

// serve answers each client with what it sent, once it has sent all.
func (l *kubectlRuntime) serve() {
	for conn, err := l.server.Accept(); err == nil; conn, err = l.server.Accept() {
		go echo(conn)
	}
}

func echo(conn net.Conn) {
	request, _ := io.ReadAll(conn)
	_, _ = conn.Write(request)
	_ = conn.Close()
}

// listen starts a node's agent with its API on a socket and, over TLS, on loopback.
func listen(node *agenttest.Node, socket string) (stop func(), err error) {
	if err := node.Start(agenttest.NewPipe()); err != nil {
		return nil, err
	}
	authority, err := access.Open(node.Store)
	if err != nil {
		return nil, err
	}
	remote, remoteErr := authority.Listen("127.0.0.1:0")
	local, localErr := net.Listen("unix", socket)
	inPod, inPodErr := net.Listen("tcp", "127.0.0.1:0")
	if err := errors.Join(remoteErr, localErr, inPodErr); err != nil {
		return nil, err
	}
	runtime := &kubectlRuntime{Runtime: node.Runtime, server: inPod}
	ctx, cancel := context.WithCancel(context.Background())
	server := api.NewServer(ctx, api.New(api.Parts{
		Store: node.Store, Runtime: runtime, Ports: runtime, Access: authority, Logs: node.Logs(), NodeName: "node", MaxPods: node.MaxPods,
		ServiceRange: network.DefaultServices, Obstacles: node.Agent.Obstacles,
	}))
	go runtime.serve()
	go func() { _ = server.Serve(remote) }()
	go func() { _ = server.Serve(local) }()
	return func() {
		cancel()
		_, _ = server.Close(), inPod.Close()
	}, nil
}

// TestKubectl runs the scripts in testdata/kubectl. Each has a listening agent, and $KUBECONFIG to write to.
func TestKubectl(t *testing.T) {
	needKubectl(t)
	params := scriptsIn(t, "testdata/kubectl")
	setup := params.Setup
	params.Setup = func(env *testscript.Env) error {
		if err := setup(env); err != nil {
			return err
		}
		env.Setenv("HOME", env.WorkDir)
		env.Setenv("KUBECONFIG", filepath.Join(env.WorkDir, "kubeconfig"))
		stop, err := listen(env.Values["node"].(*agenttest.Node), env.Getenv("BERTH_SOCKET"))
		if err == nil {
			env.Defer(stop)
		}
		return err
	}
	testscript.Run(t, params)
}

// kubectlWithPod is withPod for kubectl.
func kubectlWithPod(t *testing.T) func(line string) *exec.Cmd {
	needKubectl(t)
	home, socket := t.TempDir(), fmt.Sprintf("@berth-%d-%s", os.Getpid(), t.Name())
	node := agenttest.NewNode(t.TempDir())
	stop, err := listen(node, socket)
	must(t, err)
	t.Cleanup(func() {
		stop()
		must(t, node.Stop())
	})
	must(t, exec.Command("berth", "--socket", socket, "apply", "-f", "testdata/manifests/web.yaml", "--wait").Run())
	config, err := exec.Command("berth", "--socket", socket, "kubeconfig").Output()
	must(t, errors.Join(err, os.WriteFile(filepath.Join(home, "config"), config, 0o600)))
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	return func(line string) *exec.Cmd {
		command := exec.CommandContext(ctx, "kubectl", strings.Fields(line)...)
		command.Env = []string{"HOME=" + home, "KUBECONFIG=" + filepath.Join(home, "config")}
		return command
	}
}

func TestKubectlExecOnATerminal(t *testing.T) { execOnATerminal(t, kubectlWithPod(t)) }

func TestKubectlPortForward(t *testing.T) {
	forward := kubectlWithPod(t)("port-forward --address 127.0.0.1 deployment/web :80 :81")
	addresses, stderr := startForwarding(t, forward, 2)
	wantEchoes(t, addresses[0])
	_, _ = ask(addresses[1], "")
	if err := forward.Wait(); err == nil || !strings.Contains(stderr.String(), "nothing listens there") {
		t.Errorf("after a connection to a closed port: %v: %s", err, stderr)
	}
}

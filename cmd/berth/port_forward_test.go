package main

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
)

// startForwarding starts a port-forward, and returns the first addresses that it listens on.
func startForwarding(t *testing.T, forward *exec.Cmd, ports int) (addresses []string, stderr *bytes.Buffer) {
	stderr = &bytes.Buffer{}
	forward.Stderr = stderr
	out, err := forward.StdoutPipe()
	must(t, errors.Join(err, forward.Start()))
	for lines := bufio.NewScanner(out); len(addresses) < ports; {
		if !lines.Scan() {
			t.Fatal(forward.Wait(), stderr)
		}
		addresses = append(addresses, strings.Fields(lines.Text())[2]) // Forwarding from ADDRESS
	}
	return addresses, stderr
}

func ask(address, request string) (string, error) {
	conn, err := net.Dial("tcp", address)
	if err != nil {
		return "", err
	}
	defer func() { _ = conn.Close() }()
	_, writeErr := io.WriteString(conn, request)
	closeErr := conn.(*net.TCPConn).CloseWrite()
	answer, err := io.ReadAll(conn)
	return string(answer), errors.Join(writeErr, closeErr, err)
}

func wantEchoes(t *testing.T, address string) {
	var clients sync.WaitGroup
	for i := range 4 {
		clients.Go(func() {
			request := strings.Repeat(fmt.Sprint(i), 1+i*300_000)
			if answer, err := ask(address, request); answer != request || err != nil {
				t.Errorf("sent %d bytes, and got %d and %v", len(request), len(answer), err)
			}
		})
	}
	clients.Wait()
}

func TestPortForwardLastsAsLongAsItsPod(t *testing.T) {
	berth := withPod(t)
	forward := berth("port-forward --address 127.0.0.1 deployment/web :80 :81")
	addresses, stderr := startForwarding(t, forward, 2)
	_, _ = ask(addresses[1], "") // a closed port ends nothing else
	wantEchoes(t, addresses[0])

	_, port, _ := net.SplitHostPort(addresses[0])
	out, err := berth("port-forward deployment/web " + port + ":80").CombinedOutput()
	if err == nil || !strings.Contains(string(out), "address already in use") {
		t.Errorf("on a port that is taken: %v: %s", err, out)
	}

	interrupted := berth("port-forward deployment/web :80")
	addresses, _ = startForwarding(t, interrupted, 1)
	idle, err := net.Dial("tcp", addresses[0])
	must(t, err)
	defer func() { _ = idle.Close() }()
	wantEchoes(t, addresses[0])
	must(t, errors.Join(interrupted.Process.Signal(os.Interrupt), interrupted.Wait()))

	must(t, berth("delete deployment/web").Run())
	err = forward.Wait()
	if text := stderr.String(); err == nil || !strings.Contains(text, "nothing listens there") ||
		!strings.Contains(text, "lost connection to pod") {
		t.Errorf("after the pod's end: %v: %s", err, text)
	}
}

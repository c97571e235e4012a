package specs_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestANetworkPolicyHasALimitedSize(t *testing.T) {
	const block = "{ipBlock: {cidr: 10.0.0.0/8, except: ["
	for _, c := range []struct{ name, spec, want string }{
		{"the most ports", "ingress: [{ports: [" + strings.Repeat("{port: 1},", 999) + "]}, {}]", ""},
		{"a port more", "ingress: [{ports: [" + strings.Repeat("{port: 1},", 1000) + "]}], egress: [{}]", "1001 ports, and one policy may have 1000"},
		{"the most peers", "egress: [{to: [" + block + strings.Repeat("10.0.0.0/9,", 9999) + "]}}]}]", ""},
		{"a peer more", "egress: [{to: [" + block + strings.Repeat("10.0.0.0/9,", 10_000) + "]}}]}]", "10001 peers and exceptions"},
	} {
		r := read(manifestFor("NetworkPolicy " + c.spec))
		wantText(t, c.name, strings.Join(lines(r.Problems), "\n"), c.want)
	}
}

func TestAnInvalidCIDRIsRefusedAndNotLogged(t *testing.T) {
	log, err := os.Create(filepath.Join(t.TempDir(), "stderr"))
	must(t, err)
	stderr := os.Stderr
	os.Stderr = log
	r := read(`{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: p},
		spec: {ingress: [{from: [{ipBlock: {cidr: 10.0.0.1}}, {ipBlock: {cidr: 10.0.0.0/8, except: [x]}}]}]}}`)
	os.Stderr = stderr
	must(t, log.Close())
	logged, err := os.ReadFile(log.Name())
	must(t, err)
	equal(t, "problems", len(r.Problems), 2)
	equal(t, "standard error", string(logged), "")
}

package containerd

import (
	"strings"
	"testing"
)

func TestOnlyAContainersOwnShimIsTakenForIt(t *testing.T) {
	const shim = "/usr/bin/containerd-shim-runc-v2 "
	for command, want := range map[string]bool{
		shim + "-namespace berth -id c -address /run/c.sock":        true,
		shim + "-namespace berth -id c2 -address /run/c.sock":       false,
		shim + "-namespace moby -id c -address /run/c.sock":         false,
		shim + "-namespace berth -address /run/c.sock -id c delete": false,
		shim + "-namespace berth -id":                               false,
		"grep -namespace berth -id c":                               false,
		"":                                                          false,
	} {
		if got := isShimOf("c", strings.Fields(command)); got != want {
			t.Errorf("%q: got %t, want %t", command, got, want)
		}
	}
}

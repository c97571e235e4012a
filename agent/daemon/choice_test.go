package daemon

import (
	"strings"
	"testing"

	"berth/agent/containerd"
	"berth/agent/layout"
)

func TestChoosingAContainerd(t *testing.T) {
	const system = containerd.DefaultAddress
	for name, test := range map[string]struct {
		choiceInputs
		want string
	}{
		"the system's, if it answers":       {choiceInputs{systemReachable: true}, system},
		"else a private one":                {choiceInputs{}, layout.Private},
		"but systemd waits":                 {choiceInputs{underSystemd: true}, system},
		"an address that is given":          {choiceInputs{given: "/a", systemReachable: true}, "/a"},
		"pods keep it on the private one":   {choiceInputs{stored: layout.Private, pods: 1, systemReachable: true}, layout.Private},
		"pods keep it on a silent one":      {choiceInputs{stored: system, pods: 1}, system},
		"without pods it may move":          {choiceInputs{stored: layout.Private, privateExists: true, systemReachable: true}, system},
		"a lost store finds its containerd": {choiceInputs{privateExists: true, systemReachable: true}, layout.Private},
		"no switch from a given one":        {choiceInputs{stored: "/a", given: "/b", pods: 1}, "start it with --containerd-address /a"},
		"no switch from the private one":    {choiceInputs{stored: layout.Private, given: "/b", pods: 1}, "start it without --containerd-address"},
	} {
		got, err := test.choose()
		if got != test.want && (err == nil || !strings.Contains(err.Error(), test.want) || !strings.HasPrefix(test.want, "start it")) {
			t.Errorf("%s: got %q, %v; want %q", name, got, err, test.want)
		}
	}
}

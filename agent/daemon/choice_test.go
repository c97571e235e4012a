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
		situation
		want string
	}{
		"the system's, if it answers":       {situation{systemAnswers: true}, system},
		"else a private one":                {situation{}, layout.Private},
		"but systemd waits":                 {situation{underSystemd: true}, system},
		"an address that is given":          {situation{given: "/a", systemAnswers: true}, "/a"},
		"pods keep it on the private one":   {situation{stored: layout.Private, pods: 1, systemAnswers: true}, layout.Private},
		"pods keep it on a silent one":      {situation{stored: system, pods: 1}, system},
		"without pods it may move":          {situation{stored: layout.Private, privateExists: true, systemAnswers: true}, system},
		"a lost store finds its containerd": {situation{privateExists: true, systemAnswers: true}, layout.Private},
		"no switch from a given one":        {situation{stored: "/a", given: "/b", pods: 1}, "start it with --containerd-address /a"},
		"no switch from the private one":    {situation{stored: layout.Private, given: "/b", pods: 1}, "start it without --containerd-address"},
	} {
		got, err := test.choose()
		if got != test.want && (err == nil || !strings.Contains(err.Error(), test.want) || !strings.HasPrefix(test.want, "start it")) {
			t.Errorf("%s: got %q, %v; want %q", name, got, err, test.want)
		}
	}
}

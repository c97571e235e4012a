package specs_test

import (
	"fmt"
	"strings"
	"testing"
)

func TestAnIPv6HostIPCausesAWarning(t *testing.T) {
	for _, c := range []struct{ hostIPs, more, want string }{
		{"::1", "", `the hostPort 81/TCP is not published: its hostIP "::1" is not an IPv4 address`},
		{"::", "", "will answer at every IPv4 address, and not over IPv6"},
		{"0.0.0.0 ::", "", `the hostPort 81/TCP will answer over IPv4 only, not at "::"`},
		{"127.0.0.1 ::1", "", `will answer over IPv4 only, not at "::1"`},
		{"::ffff:192.0.2.1", "", ""},
		{"::1", "hostNetwork: true", ""},
	} {
		var ports []string
		for hostIP := range strings.FieldsSeq(c.hostIPs) {
			ports = append(ports, fmt.Sprintf("{containerPort: 81, hostPort: 81, hostIP: %q}", hostIP))
		}
		r := read(pod("ports: ["+strings.Join(ports, ", ")+"]", c.more))
		must(t, r.Err())
		wantText(t, c.hostIPs, strings.Join(lines(r.Warnings), "\n"), c.want)
	}
}

func TestAServiceHasALimitedSize(t *testing.T) {
	list := func(format string, count int) string {
		var items []string
		for i := range count {
			items = append(items, fmt.Sprintf(format, i/200, 1+i%200))
		}
		return "[" + strings.Join(items, ", ") + "]"
	}
	for _, c := range []struct {
		addresses, ranges int
		want              string
	}{
		{256, 1, ""},
		{257, 1, "must have at most 256 items"},
		{100, 1000, ""},
		{100, 1001, "more than 100000 combinations"},
	} {
		r := read(manifestFor("Service type: LoadBalancer, ports: [{port: 80}], externalIPs: " +
			list("10.1.%d.%d", c.addresses) + ", loadBalancerSourceRanges: " + list("10.2.%d.%d/32", c.ranges)))
		wantText(t, fmt.Sprint(c), strings.Join(lines(r.Problems), "\n"), c.want)
	}
}

package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/urfave/cli/v2"
)

func TestTheIngressFlags(t *testing.T) {
	for line, want := range map[string]string{
		"":                             "80 443 asked=false []",
		"--ingress-https=off":          "80 0 asked=false []",
		"--ingress-http=:80":           "80 443 asked=true []",
		"--ingress-https=[::1]:8443":   "80 8443 asked=true []",
		"--ingress-http=80":            `--ingress-http must be :PORT, IP:PORT or off, not "80"`,
		"--ingress-https=:65536":       "--ingress-https must be",
		"--ingress-http=localhost:80":  "--ingress-http must be",
		"--ingress-http=:443":          "need different ports",
		"--ingress-wait=-1s":           "--ingress-wait must be",
		"--ingress-max-connections=-1": "--ingress-max-connections must be",
		"--ingress-trusted-proxy=lb":   `not "lb"`,
		"--ingress-trusted-proxy=10.0.0.0/8,::1 --ingress-trusted-proxy=192.0.2.1": "[10.0.0.0/8 ::1/128 192.0.2.1/32]",
	} {
		var got string
		app := &cli.App{Flags: ingressFlags(), DisableSliceFlagSeparator: true, Action: func(c *cli.Context) error {
			o, err := ingressOptions(c)
			got = fmt.Sprint(o.HTTP.Port, o.HTTPS.Port, " asked=", o.Asked, o.TrustedProxies)
			return err
		}}
		if err := app.Run(strings.Fields("agent " + line)); err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, want) {
			t.Errorf("%s: got %q, want %q", line, got, want)
		}
	}
}

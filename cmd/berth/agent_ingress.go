package main

import (
	"net/mail"
	"net/netip"
	"net/url"

	"github.com/urfave/cli/v2"

	"berth/agent/daemon"
)

func ingressFlags() []cli.Flag {
	return []cli.Flag{
		&cli.StringFlag{
			Name: "ingress-http", Value: ":80", EnvVars: envVars("ingress-http"),
			Usage: "serve routes over HTTP at `ADDRESS`, or off",
		},
		&cli.StringFlag{
			Name: "ingress-https", Value: ":443", EnvVars: envVars("ingress-https"),
			Usage: "serve routes over HTTPS at `ADDRESS`, or off",
		},
		&cli.StringSliceFlag{
			Name: "ingress-class", EnvVars: envVars("ingress-class"),
			Usage: "serve only the Ingresses of the class `NAME` (default: all)",
		},
		&cli.StringSliceFlag{
			Name: "ingress-trusted-proxy", EnvVars: envVars("ingress-trusted-proxy"),
			Usage: "believe the X-Forwarded-* headers of the clients in `RANGE`",
		},
		&cli.DurationFlag{
			Name: "ingress-wait", Value: daemon.DefaultIngressWait, EnvVars: envVars("ingress-wait"),
			Usage: "hold a request for up to `TIME` while its Service's only pod is being replaced",
		},
		&cli.IntFlag{
			Name: "ingress-max-connections", EnvVars: envVars("ingress-max-connections"),
			Usage: "refuse clients beyond `N` connections", DefaultText: "one for each MiB of memory, up to 16384",
		},
		&cli.BoolFlag{
			Name: "ingress-access-log", EnvVars: envVars("ingress-access-log"), Usage: "log each request of the ingress",
		},
		&cli.StringFlag{
			Name: "acme-email", EnvVars: envVars("acme-email"),
			Usage: "get certificates by ACME, accepting the server's terms, with the contact `ADDRESS`",
		},
		&cli.StringFlag{
			Name: "acme-directory", Value: daemon.DefaultACMEDirectory, EnvVars: envVars("acme-directory"),
			Usage: "get them from the ACME server at `URL`",
		},
	}
}

func ingressOptions(c *cli.Context) (o daemon.IngressOptions, err error) {
	o = daemon.IngressOptions{
		Classes:        listOf(c, "ingress-class"),
		Wait:           c.Duration("ingress-wait"),
		MaxConnections: c.Int("ingress-max-connections"),
		AccessLog:      c.Bool("ingress-access-log"),
	}
	o.HTTP, err = daemon.ParseIngressAddress(c.String("ingress-http"))
	if err != nil {
		return o, usageError(c, "--ingress-http %v, not %q", err, c.String("ingress-http"))
	}
	o.HTTPS, err = daemon.ParseIngressAddress(c.String("ingress-https"))
	if err != nil {
		return o, usageError(c, "--ingress-https %v, not %q", err, c.String("ingress-https"))
	}
	o.Asked = c.IsSet("ingress-http") && o.HTTP.Port != 0 || c.IsSet("ingress-https") && o.HTTPS.Port != 0
	switch {
	case o.HTTP.Port != 0 && o.HTTP.Port == o.HTTPS.Port:
		return o, usageError(c, "--ingress-http and --ingress-https need different ports")
	case o.Wait < 0:
		return o, usageError(c, "--ingress-wait must be 0 or more")
	case o.MaxConnections < 0:
		return o, usageError(c, "--ingress-max-connections must be 1 or more, or 0 for the default")
	}
	for _, text := range listOf(c, "ingress-trusted-proxy") {
		trusted, err := netip.ParsePrefix(text)
		if address, _ := netip.ParseAddr(text); address.IsValid() {
			trusted, err = address.Prefix(address.BitLen())
		}
		if err != nil {
			return o, usageError(c,
				"--ingress-trusted-proxy must be an address, or a range such as 10.0.0.0/8, not %q", text)
		}
		o.TrustedProxies = append(o.TrustedProxies, trusted)
	}
	o.ACME.Email, o.ACME.Directory = c.String("acme-email"), c.String("acme-directory")
	return o, checkACME(c, o.ACME.Email, o.ACME.Directory)
}

func checkACME(c *cli.Context, email, directory string) error {
	if email == "" && directory != daemon.DefaultACMEDirectory && directory != "" {
		return usageError(c, "--acme-directory needs --acme-email")
	}
	if email == "" {
		return nil
	}
	if address, err := mail.ParseAddress(email); err != nil || address.Address != email {
		return usageError(c, "--acme-email must be an address such as ops@example.org, not %q", email)
	}
	if server, err := url.Parse(directory); err != nil || server.Scheme != "https" || server.Host == "" {
		return usageError(c, "--acme-directory must be an https URL, not %q", directory)
	}
	return nil
}

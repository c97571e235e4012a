package specs_test

import (
	"strings"
	"testing"
)

func TestValidationOfEndpoints(t *testing.T) {
	endpoints := func(subset string) string { return object("Endpoints", "subsets: [{"+subset+"}]") }
	slice := func(members string) string {
		return "{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, " +
			"metadata: {name: x, labels: {kubernetes.io/service-name: x}}, " + members + "}"
	}
	const one, ipv4 = "addresses: [{ip: 192.0.2.1}], ", "addressType: IPv4, "
	for text, want := range map[string]string{
		endpoints(one + "ports: [{port: 80}]"):                                          "",
		endpoints("ports: [{port: 80}]"):                                                "subsets[0]: Required",
		endpoints("addresses: [{ip: db.example}]"):                                      "must be an IP address",
		endpoints("addresses: [{ip: 127.0.0.1}]"):                                       "not loopback",
		endpoints("notReadyAddresses: [{ip: 169.254.0.1}]"):                             "link-local",
		endpoints("addresses: [{ip: '::ffff:192.0.2.1'}]"):                              "mapped",
		endpoints("addresses: [{ip: 192.0.2.1, hostname: a.b}]"):                        "addresses[0].hostname: Invalid",
		endpoints("addresses: [{ip: '2001:db8::1'}]"):                                   "get no traffic",
		endpoints(one + "ports: [{port: 0}]"):                                           "ports[0].port: Invalid",
		endpoints(one + "ports: [{port: 1, name: a}, {port: 2}]"):                       "needs a name",
		endpoints(one + "ports: [{port: 1, protocol: SCTP}]"):                           "not SCTP",
		endpoints("addresses: [" + strings.Repeat("{ip: 192.0.2.1}, ", 1001) + "]"):     "the most is 1000",
		slice(ipv4 + "endpoints: [{addresses: [192.0.2.1]}], ports: [{name: no-port}]"): "",
		slice("endpoints: []"):                                                          "addressType: Unsupported",
		slice(ipv4 + "endpoints: [{addresses: []}]"):                                    "needs an address",
		slice(ipv4 + "endpoints: [{addresses: ['2001:db8::1']}]"):                       "of the slice's addressType",
		slice(ipv4 + "ports: [{port: 1}, {port: 2}]"):                                   "ports[1].name: Duplicate",
		slice("addressType: FQDN, endpoints: [{addresses: [db.example]}]"):              "type ExternalName",
		strings.Replace(slice(ipv4), "kubernetes.io/", "", 1):                           "lacks the label",
	} {
		r := read(text)
		var got string
		for _, p := range append(r.Problems, r.Warnings...) {
			got += p.String() + "\n"
		}
		wantText(t, text[:min(len(text), 200)], got, want)
	}
}

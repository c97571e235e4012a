package portforward

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"berth/cmd/berth/internal/clitest"
	"berth/specs"
)

func TestMappings(t *testing.T) {
	pod := clitest.Object(t, specs.Pods,
		`spec: {containers: [{ports: [{name: http, containerPort: 8080}, {name: dns, containerPort: 53, protocol: UDP}]}]}`)
	service := clitest.Object(t, specs.Services,
		`spec: {ports: [{name: web, port: 80, targetPort: http}, {port: 81}, {port: 53, protocol: UDP}]}`)
	for obj, cases := range map[specs.Object]map[string]string{
		pod: {
			"80": "{80 80}", "1:http": "{1 8080}", ":80": "{0 80}", "http": "{8080 8080}",
			"0": "", "65536": "", "65536:80": "", "80:": "", "1:2:3": "", "dns": "", "x:80": "", "4294967376": "",
		},
		service: {"80": "{80 8080}", "web": "{80 8080}", "1:81": "{1 81}", ":web": "{0 8080}", "8080": "", "53": "", "": ""},
	} {
		for word, want := range cases {
			m, err := ParseMapping(word, obj, pod.(*corev1.Pod))
			if (err != nil) != (want == "") || err == nil && fmt.Sprint(m) != want {
				t.Errorf("%q: got %v and %v, want %q", word, m, err, want)
			}
		}
	}
}

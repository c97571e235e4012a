package diff

import (
	"slices"
	"testing"

	"berth/cmd/berth/internal/clitest"
	"berth/cmd/berth/internal/terminal"
	"berth/specs"
)

func TestASecretsValuesAreMasked(t *testing.T) {
	before := clitest.Object(t, specs.Secrets, `{metadata: {name: db, namespace: shop}, data: {same: YQ==, changed: YQ==}}`)
	after := clitest.Object(t, specs.Secrets, `{metadata: {name: db, namespace: shop}, data: {same: YQ==, changed: Yg==}}`)
	lines, err := Lines(before, after)
	clitest.Must(t, err)
	for _, want := range []terminal.Span{
		terminal.Red.Span("-  changed: '*** (before)'"), terminal.Green.Span("+  changed: '*** (after)'"), terminal.Plain.Span("   same: '***'"),
	} {
		if !slices.Contains(lines, want) {
			t.Errorf("%q is not in %q", want, lines)
		}
	}
	lines, err = Lines(before, before)
	clitest.Must(t, err)
	clitest.Equal(t, len(lines), 0)
}

func TestEffectOnPods(t *testing.T) {
	running := func(kind *specs.Kind, spec, image string) specs.Object {
		return clitest.Object(t, kind, `{status: {replicas: 1}, spec: {`+spec+`template: {spec: {containers: [{name: a, image: `+image+`}]}}}}`)
	}
	d, rs := specs.Deployments, specs.ReplicaSets
	for _, c := range []struct {
		before, after specs.Object
		want          string
	}{
		{nil, running(d, "replicas: 2, ", "a"), "2 pods will be started"},
		{nil, specs.ConfigMaps.New(), ""},
		{running(d, "", "a"), running(d, "replicas: 3, ", "a"), "no pod will be replaced; it will be scaled from 1 to 3"},
		{running(d, "", "a"), running(d, "paused: true, ", "b"), "its pods will be replaced by a rolling update, once it is resumed"},
		{running(rs, "", "a"), running(rs, "", "b"), "no pod will be replaced; only new pods get the new template"},
	} {
		clitest.Equal(t, effectOnPods(c.before, c.after), c.want)
	}
}

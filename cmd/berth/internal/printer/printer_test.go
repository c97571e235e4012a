package printer

import (
	"fmt"
	"strings"
	"testing"

	"berth/cmd/berth/internal/clitest"
	"berth/specs"
)

func configMaps(t *testing.T) []specs.Object {
	return []specs.Object{
		clitest.Object(t, specs.ConfigMaps, `{metadata: {name: a, namespace: shop, labels: {x: z}}, data: {size: "10"}}`),
		clitest.Object(t, specs.ConfigMaps, `{metadata: {name: b, namespace: shop}, data: {size: "9"}}`),
	}
}

func TestAListIsPrintedItemByItemAsItWouldBeWhole(t *testing.T) {
	for _, name := range []string{"json", "yaml"} {
		var streamed, whole strings.Builder
		clitest.Must(t, Format{Name: name}.List(&streamed, configMaps(t)))
		clitest.Must(t, printValue(&whole, Format{Name: name}, &list{APIVersion: "v1", Kind: "List", Items: configMaps(t)}))
		clitest.Equal(t, streamed.String(), whole.String())
	}
}

func TestSortedObjectsInEachFormat(t *testing.T) {
	objects := configMaps(t)
	clitest.Must(t, Sort(objects, ".data.size"))
	for value, want := range map[string]string{"name": "configmap/b\nconfigmap/a\n", "jsonpath={.items[*].data.size}": "9 10"} {
		format, err := ParseFormat(value)
		clitest.Must(t, err)
		var out strings.Builder
		clitest.Must(t, format.List(&out, objects))
		clitest.Equal(t, out.String(), want)
	}
	_, err := ParseFormat("xml")
	clitest.Equal(t, fmt.Sprint(err), `unknown output format "xml"; use wide, json, yaml, name or jsonpath=TEMPLATE`)
}

func TestQuantitiesSortByTheirValue(t *testing.T) {
	var objects []specs.Object
	for _, size := range strings.Fields("10Gi 2Gi text 500Mi 1e999999999 100m") {
		objects = append(objects, clitest.Object(t, specs.ConfigMaps, fmt.Sprintf(`data: {size: %q}`, size)))
	}
	clitest.Must(t, Sort(objects, ".data.size"))
	var sizes []string
	for _, obj := range objects {
		sizes = append(sizes, string(specs.DataOf(obj)["size"]))
	}
	clitest.Equal(t, strings.Join(sizes, " "), "1e999999999 text 100m 500Mi 2Gi 10Gi")
}

func TestLayout(t *testing.T) {
	rows := Layout{AllNamespaces: true, ShowLabels: true, WithKind: true}.Rows(configMaps(t)[:1], true)
	clitest.Equal(t, fmt.Sprint(rows), "[[NAMESPACE NAME DATA AGE LABELS] [shop configmap/a 1 <unknown> x=z]]")
}

func TestATableKeepsItsWidths(t *testing.T) {
	var out strings.Builder
	var table Table
	table.Print(&out, [][]string{{"longer", "1"}})
	table.Print(&out, [][]string{{"é", "2"}})
	clitest.Equal(t, out.String(), "longer   1\né        2\n")
}

func TestLogLinesDoNotRunTogether(t *testing.T) {
	var out strings.Builder
	clitest.Must(t, Logs(&out, []LogStream{{strings.NewReader("1\n2"), "[a] "}, {strings.NewReader("3\n"), "[b] "}}, false))
	clitest.Equal(t, out.String(), "[a] 1\n[a] 2\n[b] 3\n")
}

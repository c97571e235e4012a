package containerd

import (
	"os"
	"slices"
	"testing"
	"testing/fstest"
)

func TestPrivilegesAreThoseOfContainerd(t *testing.T) {
	const all, withoutSysResource = "000001ffffffffff", "000001fffeffffff"
	for name, test := range map[string]struct {
		bounding        string
		inUserNamespace bool
		capabilities    int
		minOOMScore     int
	}{
		"a host":                     {all, false, 41, -1000},
		"a container as a host":      {withoutSysResource, false, 40, 200},
		"a user namespace as a host": {all, true, 41, 200},
	} {
		proc := t.TempDir()
		err := os.CopyFS(proc, fstest.MapFS{
			"7/status":        {Data: []byte("Name:\tcontainerd\nCapBnd:\t" + test.bounding + "\n")},
			"7/oom_score_adj": {Data: []byte("200\n")},
		})
		if err != nil {
			t.Fatal(err)
		}
		got, err := privilegesOf(proc, 7, test.inUserNamespace)
		if err != nil || got.minOOMScore != test.minOOMScore || len(got.capabilities) != test.capabilities ||
			!slices.Contains(got.capabilities, "CAP_SYS_MODULE") {
			t.Errorf("%s: got %v, %v", name, got, err)
		}
	}
}

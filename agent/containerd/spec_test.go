package containerd

import (
	"slices"
	"testing"

	"github.com/moby/sys/mountinfo"
	corev1 "k8s.io/api/core/v1"
)

func TestAPrivilegedContainerKeepsTheOptionsOfTheHostsCgroups(t *testing.T) {
	got := cgroup2Options([]*mountinfo.Info{{VFSOptions: "rw,seclabel,nsdelegate,memory_recursiveprot,favordynmods"}})
	if want := []string{"nsdelegate", "memory_recursiveprot", "favordynmods"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAppArmorProfiles(t *testing.T) {
	for _, test := range []struct {
		kind       corev1.AppArmorProfileType
		privileged bool
		want       string
	}{
		{"", false, "berth-default"},
		{"", true, ""},
		{"RuntimeDefault", false, "berth-default"},
		{"RuntimeDefault", true, ""},
		{"Unconfined", false, ""},
		{"Localhost", false, "own"},
		{"Localhost", true, "own"},
	} {
		got, err := appArmorProfile(corev1.SecurityContext{
			Privileged:      &test.privileged,
			AppArmorProfile: &corev1.AppArmorProfile{Type: test.kind, LocalhostProfile: new("own")},
		})
		if got != test.want || err != nil {
			t.Errorf("%v: got %q, %v", test, got, err)
		}
	}
}

package metrics

import (
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

func TestAClaimIsMeasuredAtMostOnceAMinute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var sizes claimSizes
		folder, link := t.TempDir(), filepath.Join(t.TempDir(), "link")
		if err := os.Symlink(folder, link); err != nil {
			t.Fatal(err)
		}
		folders := map[types.UID]string{"linked": link, "missing": filepath.Join(folder, "missing")}
		wantInodes := func(want int64) {
			t.Helper()
			got := sizes.get(folders)
			if len(got) != 1 || got["linked"].used.Inodes != want || got["linked"].disk.Blocks == 0 {
				t.Fatalf("got %+v, want one claim with %d inodes", got, want)
			}
		}
		wantInodes(1)
		if err := os.WriteFile(filepath.Join(folder, "file"), nil, 0o600); err != nil {
			t.Fatal(err)
		}
		wantInodes(1)
		time.Sleep(time.Minute)
		wantInodes(2)
		if left := sizes.get(nil); len(left) > 0 {
			t.Errorf("deleted claims are still there: %+v", left)
		}
	})
}

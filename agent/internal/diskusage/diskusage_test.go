package diskusage_test

import (
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"berth/agent/internal/diskusage"
)

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func mebibyte() []byte {
	data := make([]byte, 1<<20)
	_, _ = rand.Read(data) // which no file system compresses
	return data
}

func TestEachBlockCountsOnceAndNothingIsWritten(t *testing.T) {
	folder, outside := t.TempDir(), t.TempDir()
	in := func(name string) string { return filepath.Join(folder, name) }
	longAgo := time.Unix(1e9, 0)
	must(t,
		os.WriteFile(in("data"), mebibyte(), 0o600), os.Link(in("data"), in("again")),
		os.WriteFile(in("sparse"), nil, 0o600), os.Truncate(in("sparse"), 1<<30),
		os.WriteFile(filepath.Join(outside, "data"), mebibyte(), 0o600), os.Symlink(outside, in("link")),
		syscall.Mkfifo(in("pipe"), 0o600), os.Chtimes(folder, longAgo, time.Now()),
	)
	usage, err := diskusage.Of(t.Context(), folder)
	if usage.Bytes>>20 != 1 || usage.Inodes != 5 || err != nil {
		t.Errorf("got %+v and %v, want about 1 MiB in 5 inodes", usage, err)
	}
	info, err := os.Stat(folder)
	must(t, err)
	if accessed := time.Unix(info.Sys().(*syscall.Stat_t).Atim.Unix()); !accessed.Equal(longAgo) {
		t.Errorf("the folder's access time became %v", accessed)
	}
	if usage, err := diskusage.Of(t.Context(), in("missing")); usage.Bytes != 0 || err != nil {
		t.Errorf("a missing folder: got %+v and %v", usage, err)
	}
}

func TestAPathMayBeLongerThanTheKernelAllows(t *testing.T) {
	folder := t.TempDir()
	root, err := os.OpenRoot(folder)
	must(t, err)
	deep := strings.Repeat(strings.Repeat("a", 200)+"/", 30)
	must(t, root.MkdirAll(deep, 0o700), root.WriteFile(deep+"data", mebibyte(), 0o600), root.Close())
	if usage, err := diskusage.Of(t.Context(), folder); usage.Bytes>>20 != 1 || err != nil {
		t.Errorf("got %+v and %v, want about 1 MiB", usage, err)
	}
}

func TestTooDeepATreeIsAnErrorWithTheRestCounted(t *testing.T) {
	folder := t.TempDir()
	must(t, os.MkdirAll(folder+strings.Repeat("/a", 1001), 0o700), os.WriteFile(folder+"/data", mebibyte(), 0o600))
	usage, err := diskusage.Of(t.Context(), folder)
	if usage.Bytes < 1<<20 || err == nil || !strings.Contains(err.Error(), "more than 1000 deep") {
		t.Errorf("got %+v and %v", usage, err)
	}
}

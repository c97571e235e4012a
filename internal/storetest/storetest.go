// Package storetest injects faults into a store, for tests.
package storetest

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"golang.org/x/sys/unix"
)

// FailWrites makes every write to the open store in a file fail, until the function that it returns is called.
func FailWrites(t testing.TB, path string) (repair func()) {
	t.Helper()
	must := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	links, _ := filepath.Glob("/proc/self/fd/*")
	for _, link := range links {
		if target, _ := os.Readlink(link); target != path {
			continue
		}
		fd, _ := strconv.Atoi(filepath.Base(link))
		original, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
		must(err)
		readOnly, err := os.Open(path)
		must(err)
		must(errors.Join(unix.Dup3(int(readOnly.Fd()), fd, unix.O_CLOEXEC), readOnly.Close()))
		return func() { must(errors.Join(unix.Dup3(original, fd, unix.O_CLOEXEC), unix.Close(original))) }
	}
	t.Fatal("the store is not open")
	return nil
}

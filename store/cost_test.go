package store_test

import (
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"berth/specs"
	"berth/store"
)

// writtenBy counts the bytes that the process passes to write calls.
func writtenBy(t *testing.T, work func()) int {
	count := func() (written int) {
		var read int
		_, err := fmt.Sscanf(string(contentOf(t, "/proc/self/io")), "rchar: %d\nwchar: %d", &read, &written)
		must(t, err)
		return written
	}
	before := count()
	work()
	return count() - before
}

func manyConfigMaps(count, size int) configMaps {
	all, data := configMaps{}, strings.Repeat("x", size)
	for i := range count {
		all[fmt.Sprint("c", i)] = data
	}
	return all
}

func TestTheCopyCostsWhatHasChanged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := tempPath(t)
		s := open(t, path, store.Boot{})
		putAll(t, s, manyConfigMaps(800, 10<<10))
		refreshCopy(t, s)
		must(t, s.Close())

		s = open(t, path, store.Boot{})
		atStart := writtenBy(t, func() {
			go s.KeepCopy(t.Context(), func(err error) { t.Error(err) })
			synctest.Wait()
		})
		var written int
		allocated := allocatedBy(func() {
			written = writtenBy(t, func() {
				create(t, s, specs.Pods, "a")
				time.Sleep(time.Second)
				synctest.Wait()
			})
		})
		t.Logf("of 8 MB, a start writes %d bytes; a pod writes %d and allocates %d", atStart, written, allocated)
		if atStart > 1<<10 || written > 200<<10 || allocated > 2<<20 {
			t.Error("that is too much")
		}
		equal(t, "pods in the copy", podsIn(afterCrash(t, path+".copy", store.Boot{})), "a")
	})
}

// peakHeap is the most that the heap grows by during some work, with a collector that keeps close behind.
func peakHeap(work func()) uint64 {
	defer debug.SetGCPercent(debug.SetGCPercent(10))
	live := func() uint64 {
		sample := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
		metrics.Read(sample)
		return sample[0].Value.Uint64()
	}
	runtime.GC()
	before, done := live(), make(chan struct{})
	go func() {
		defer close(done)
		work()
	}()
	for peak := before; ; {
		select {
		case <-done:
			return peak - before
		case <-time.After(time.Millisecond):
			peak = max(peak, live())
		}
	}
}

func TestALargeCommitIsNotHeldInMemory(t *testing.T) {
	path := tempPath(t)
	s := open(t, path, store.Boot{})
	putAll(t, s, configMaps{"first": "1"})
	refreshCopy(t, s)
	want := manyConfigMaps(128, 256<<10)
	peak := peakHeap(func() {
		putAll(t, s, want)
		refreshCopy(t, s)
	})
	t.Logf("32 MiB in one commit, and its copy, grew the heap by %d MiB", peak>>20)
	if peak > 32<<20 {
		t.Error("that is too much")
	}
}

func TestALargeCommitIsStoredAndCopied(t *testing.T) {
	path := tempPath(t)
	s := open(t, path, store.Boot{})
	putAll(t, s, configMaps{"first": "1", "removed": "1"})
	refreshCopy(t, s)
	want := manyConfigMaps(20, 256<<10)
	want["removed"] = ""
	putAll(t, s, want)
	putAll(t, s, configMaps{"last": "1"})
	refreshCopy(t, s)
	want["first"], want["last"] = "1", "1"
	delete(want, "removed")
	wantSound(t, path, want)
	wantSound(t, path+".copy", want)
}

func TestALargeCommitNeedsNoSecondFile(t *testing.T) {
	path := tempPath(t)
	s := open(t, path, store.Boot{})
	must(t, os.Mkdir(path+".new", 0o700))
	want := manyConfigMaps(20, 256<<10)
	putAll(t, s, want)
	wantSound(t, path, want)
}

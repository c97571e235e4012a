package store_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"

	"berth/specs"
	"berth/store"
)

// withCopy returns a closed store that has the pods a and b, and whose copy has only a.
func withCopy(t *testing.T) (path string) {
	path = tempPath(t)
	s := open(t, path, store.Boot{})
	create(t, s, specs.Pods, "a")
	ended, end := context.WithCancel(t.Context())
	end()
	s.KeepCopy(ended, func(err error) { t.Error(err) })
	create(t, s, specs.Pods, "b")
	must(t, s.Close())
	return path
}

func podsIn(s *store.Store) (names string) {
	records, _ := s.List(specs.Pods, "")
	for _, record := range records {
		names += record.Object.GetName()
	}
	return names
}

func contentOf(t *testing.T, path string) []byte {
	content, err := os.ReadFile(path)
	must(t, err)
	return content
}

func TestTheCopyTakesOverFromADamagedFile(t *testing.T) {
	const page = 4096
	for name, damage := range map[string]func([]byte) []byte{
		"garbage":       func(b []byte) []byte { return bytes.Repeat([]byte("garbage"), len(b)/7) },
		"a few bytes":   func(b []byte) []byte { return b[:10] },
		"cut short":     func(b []byte) []byte { return b[:2*page] },
		"zeroed pages":  func(b []byte) []byte { clear(b[2*page:]); return b },
		"broken JSON":   func(b []byte) []byte { return bytes.ReplaceAll(b, []byte(`"object":{`), []byte(`"object":[`)) },
		"a flipped key": func(b []byte) []byte { return bytes.ReplaceAll(b, []byte("pods/default/b"), []byte("pods/default/c")) },
		"a flipped kind": func(b []byte) []byte {
			return bytes.ReplaceAll(b, []byte("pods/default/b"), []byte("po\xffs/default/b"))
		},
	} {
		t.Run(name, func(t *testing.T) {
			path := withCopy(t)
			damaged := damage(contentOf(t, path))
			must(t, os.WriteFile(path, damaged, 0o600))
			s := open(t, path, store.Boot{})
			equal(t, "pods and origin", []string{podsIn(s), s.Setting(store.OriginSetting)}, []string{"a", store.FromCopy})
			equal(t, "whether the recovery names the file that is kept", strings.Contains(s.Mishap, path+".corrupt-1"), true)
			equal(t, "whether that is untouched", bytes.Equal(contentOf(t, path+".corrupt-1"), damaged), true)
		})
	}
}

func TestNoDamageKeepsTheStoreFromOpening(t *testing.T) {
	source := withCopy(t)
	sound, spare := contentOf(t, source), contentOf(t, source+".copy")
	for seed := range uint64(200) {
		random, path, damaged := rand.New(rand.NewPCG(seed, 0)), tempPath(t), bytes.Clone(sound)
		for range 20 {
			damaged[random.IntN(len(damaged)/4096)*4096+random.IntN(64)] = byte(random.Int()) // where pages have their headers
		}
		must(t, errors.Join(os.WriteFile(path, damaged, 0o600), os.WriteFile(path+".copy", spare, 0o600)))
		s, err := store.Open(path, store.Boot{})
		if err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
		must(t, s.Close())
		if !strings.HasPrefix(podsIn(s), "a") {
			t.Fatalf("seed %d: it has the pods %q", seed, podsIn(s))
		}
	}
}

func TestTheCopyTakesOverFromALostFile(t *testing.T) {
	for _, lose := range []func(string) error{os.Remove, func(path string) error { return os.Truncate(path, 0) }} {
		path := withCopy(t)
		must(t, lose(path))
		s := open(t, path, store.Boot{})
		equal(t, "pods and recovery", []string{podsIn(s), s.Mishap}, []string{"a", path + " is missing or empty, and its copy has taken over"})
	}
}

func TestWithBothFilesDamagedTheStoreStartsEmpty(t *testing.T) {
	path := withCopy(t)
	must(t, errors.Join(os.WriteFile(path, []byte("one"), 0o600), os.WriteFile(path+".copy", []byte("two"), 0o600)))
	s := open(t, path, store.Boot{})
	equal(t, "whether it is new, and says so", []bool{s.IsNew(), strings.Contains(s.Mishap, "starts empty")}, []bool{true, true})
	equal(t, "what is kept", string(contentOf(t, path+".corrupt-1"))+string(contentOf(t, path+".copy.corrupt-1")), "onetwo")
}

func TestTheCopyFollowsDesireAndNotStatus(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := tempPath(t)
		s := open(t, path, store.Boot{})
		go s.KeepCopy(t.Context(), func(err error) { t.Error(err) })
		change := func(edit func(*corev1.Pod)) (copied bool) {
			before := contentOf(t, path+".copy")
			must(t, s.Update(func(tx *store.Tx) error {
				record, _ := tx.Get(podKey("a"))
				record.Object = specs.Copy(record.Object)
				edit(record.Object.(*corev1.Pod))
				tx.Put(record)
				return nil
			}))
			time.Sleep(time.Minute)
			return !bytes.Equal(contentOf(t, path+".copy"), before)
		}
		create(t, s, specs.Pods, "a")
		time.Sleep(time.Minute)
		equal(t, "copied after a change of spec", change(func(p *corev1.Pod) { p.Generation++ }), true)
		equal(t, "copied after a change of status", change(func(p *corev1.Pod) { p.Status.Message = "news" }), false)
		equal(t, "copied after its end", change(func(p *corev1.Pod) { p.Status.Phase = corev1.PodSucceeded }), true)
		equal(t, "copied after a change of labels", change(func(p *corev1.Pod) { p.Labels = map[string]string{"a": "b"} }), true)
	})
}

func TestRestore(t *testing.T) {
	path := withCopy(t)
	live := open(t, path, store.Boot{})
	snapshot, err := live.Snapshot()
	must(t, err)
	backup, err := io.ReadAll(snapshot)
	must(t, errors.Join(err, snapshot.Close()))
	create(t, live, specs.Pods, "c")
	_, latest := live.List(specs.Pods, "")
	if _, err := store.Restore(path, bytes.NewReader(backup)); !errors.Is(err, store.ErrLocked) {
		t.Fatalf("with the store open: %v", err)
	}
	must(t, live.Close())

	before := contentOf(t, path)
	for _, bad := range [][]byte{nil, []byte("kind: Pod\n"), backup[:len(backup)/2]} {
		if _, err := store.Restore(path, bytes.NewReader(bad)); err == nil || !strings.Contains(err.Error(), "not a usable backup") {
			t.Fatalf("with %d bytes: %v", len(bad), err)
		}
	}
	files, _ := filepath.Glob(path + "*")
	equal(t, "files after the refusals", files, []string{path, path + ".copy"})

	aside, err := store.Restore(path, bytes.NewReader(backup))
	must(t, err)
	s := open(t, path, store.Boot{})
	_, version := s.List(specs.Pods, "")
	equal(t, "pods", podsIn(s), "ab")
	equal(t, "whether the old file is kept, and versions go on", []bool{bytes.Equal(contentOf(t, aside), before), version > latest}, []bool{true, true})
}

func TestTheCopyFollowsAnyHistory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path, want, random := tempPath(t), configMaps{}, rand.New(rand.NewPCG(1, 0))
		s := open(t, path, store.Boot{})
		go s.KeepCopy(t.Context(), func(err error) { t.Error(err) })
		for round := range 30 {
			synctest.Wait()
			switch round {
			case 10:
				must(t, os.Remove(path+".copy"))
			case 15:
				must(t, os.Truncate(path+".copy", 3*int64(pageSize)))
			case 20: // no commit comes near this, so only the check of the whole copy finds it
				damaged := bytes.ReplaceAll(contentOf(t, path+".copy"), []byte("untouched"), []byte("UNTOUCHED"))
				must(t, os.WriteFile(path+".copy", damaged, 0o600))
				time.Sleep(2 * time.Hour)
			case 0:
				want["other"] = "untouched"
				putAll(t, s, want)
			}
			for range 1 + random.IntN(3) {
				changeSome(t, s, want, random)
			}
			create(t, s, specs.Pods, fmt.Sprint("p", round))
			time.Sleep(time.Second)
			synctest.Wait()
			wantSound(t, path+".copy", want)
		}
	})
}

// Until a commit's meta page is written, any part of its other pages may have reached the disk.
func TestAPowerCutLeavesTheCopyAsItWas(t *testing.T) {
	sample, random := newSample(t), rand.New(rand.NewPCG(1, 0))
	path := install(t, sample.store, sample.copy)
	s := open(t, path, store.Boot{})
	changeSome(t, s, sample.latest, random)
	refreshCopy(t, s)
	after := contentOf(t, path+".copy")
	for range 10 {
		cut := make([]byte, max(len(after), len(sample.copy)))
		copy(cut, sample.copy)
		for sector := 2 * pageSize; sector < len(after); sector += 512 {
			if random.IntN(2) == 0 {
				copy(cut[sector:], after[sector:sector+512])
			}
		}
		path := install(t, nil, cut)
		must(t, os.WriteFile(path+".new", after[:len(after)/2], 0o600))
		wantConfigMaps(t, open(t, path, store.Boot{}), sample.copied)
	}
}

func TestAFailureOfTheCopyIsReportedAndSoIsItsEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := tempPath(t)
		s := open(t, path, store.Boot{})
		create(t, s, specs.Pods, "a")
		must(t, os.Mkdir(path+".copy", 0o700))
		reports := make(chan error, 10)
		go s.MaintainCopy(t.Context(), func(err error) { reports <- err })
		for range 2 { // at once, and for the pod
			if err := <-reports; err == nil || !strings.Contains(err.Error(), path+".copy") {
				t.Fatalf("it reports %v", err)
			}
		}
		must(t, os.Remove(path+".copy"))
		must(t, <-reports)
		equal(t, "pods in the copy", podsIn(afterCrash(t, path+".copy", store.Boot{})), "a")
	})
}

func TestWithoutACopyOneChangedByteLosesNoObject(t *testing.T) {
	path := filepath.Join(t.TempDir(), "berth.db")
	s, err := store.Open(path, store.Boot{})
	if err != nil {
		t.Fatal(err)
	}
	config := specs.ConfigMaps.New().(*corev1.ConfigMap)
	config.Namespace, config.Name, config.Data = "default", "c", map[string]string{"text": "Pulled"}
	err = s.Update(func(tx *store.Tx) error {
		tx.Create(specs.Record{Object: config})
		return nil
	})
	closeErr := s.Close()
	data, readErr := os.ReadFile(path)
	writeErr := os.WriteFile(path, bytes.ReplaceAll(data, []byte("Pulled"), []byte("pulled")), 0o600)
	s, openErr := store.Open(path, store.Boot{})
	if err := errors.Join(err, closeErr, readErr, writeErr, openErr); err != nil {
		t.Fatal(err)
	}
	defer func() { _ = s.Close() }()
	_, kept := s.Get(specs.KeyOf(config))
	if !kept || !strings.Contains(s.Mishap, "a value in it may be wrong") || s.Setting(store.OriginSetting) != store.FromCopy {
		t.Errorf("kept: %v; %s", kept, s.Mishap)
	}
}

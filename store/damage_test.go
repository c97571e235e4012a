package store_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"

	"go.etcd.io/bbolt"
	corev1 "k8s.io/api/core/v1"

	"berth/specs"
	"berth/store"
)

var damageSeeds = flag.Uint64("damage-seeds", 1, "how often to try each kind of damage on each kind of page")

var pageSize = os.Getpagesize()

// configMaps is the data of a store's ConfigMaps, by name.
type configMaps map[string]string

func configMapsIn(s *store.Store) configMaps {
	found := configMaps{}
	records, _ := s.List(specs.ConfigMaps, "")
	for _, record := range records {
		found[record.Object.GetName()] = record.Object.(*corev1.ConfigMap).Data["key"]
	}
	return found
}

// putAll stores ConfigMaps in one commit, and removes those without data.
func putAll(t *testing.T, s *store.Store, changes configMaps) {
	t.Helper()
	must(t, s.Update(func(tx *store.Tx) error {
		for _, name := range slices.Sorted(maps.Keys(changes)) {
			record := named(specs.ConfigMaps, name)
			record.Object.(*corev1.ConfigMap).Data = map[string]string{"key": changes[name]}
			if changes[name] == "" {
				tx.Remove(specs.KeyOf(record.Object))
			} else {
				tx.Create(record)
			}
		}
		return nil
	}))
}

// longName makes for a deep tree with few objects.
func longName(i int) string { return fmt.Sprintf("%03d%s", i, strings.Repeat("n", pageSize/8)) }

const nameCount = 60

// changeSome creates, changes and removes some ConfigMaps, in the store and in want.
func changeSome(t *testing.T, s *store.Store, want configMaps, random *rand.Rand) {
	t.Helper()
	changes := configMaps{}
	for range 1 + random.IntN(8) {
		size := []int{0, 0, 1, 10, pageSize / 2}[random.IntN(5)]
		changes[longName(random.IntN(nameCount))] = strings.Repeat(fmt.Sprint(1000+random.IntN(9000)), size)
	}
	putAll(t, s, changes)
	maps.Copy(want, changes)
	maps.DeleteFunc(want, func(_, data string) bool { return data == "" })
}

func refreshCopy(t *testing.T, s *store.Store) {
	t.Helper()
	ended, end := context.WithCancel(t.Context())
	end()
	s.KeepCopy(ended, func(err error) { t.Error(err) })
}

// sample is a store whose files have every kind of page. Its copy is one commit behind.
type sample struct {
	store, copy, backup []byte
	latest, copied      configMaps
}

func newSample(t *testing.T) sample {
	path := tempPath(t)
	s := open(t, path, store.Boot{})
	want := configMaps{}
	for i := range nameCount {
		want[longName(i)] = "small"
	}
	want["large"] = strings.Repeat("large", pageSize)
	putAll(t, s, want)
	refreshCopy(t, s)
	random := rand.New(rand.NewPCG(0, 0))
	for range 3 {
		changeSome(t, s, want, random)
	}
	refreshCopy(t, s)
	putAll(t, s, configMaps{"again": "1"}) // so that the copy's last two commits differ only in this
	refreshCopy(t, s)
	want["again"] = "1"
	copied := maps.Clone(want)
	putAll(t, s, configMaps{"latest": "1"})
	want["latest"] = "1"
	backup := snapshotOf(t, s)
	must(t, s.Close())
	return sample{contentOf(t, path), contentOf(t, path+".copy"), backup, want, copied}
}

func snapshotOf(t *testing.T, s *store.Store) []byte {
	t.Helper()
	snapshot, err := s.Snapshot()
	must(t, err)
	var content bytes.Buffer
	_, err = content.ReadFrom(snapshot)
	must(t, errors.Join(err, snapshot.Close()))
	return content.Bytes()
}

// install writes a store and its copy, each unless it is nil.
func install(t *testing.T, file, spare []byte) (path string) {
	t.Helper()
	path = tempPath(t)
	for name, content := range map[string][]byte{path: file, path + ".copy": spare} {
		if content != nil {
			must(t, os.WriteFile(name, content, 0o600))
		}
	}
	return path
}

func withBolt(t *testing.T, path string, writable bool, work func(*bbolt.Tx) error) {
	t.Helper()
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{Timeout: 1})
	must(t, err)
	run := db.View
	if writable {
		run = db.Update
	}
	must(t, errors.Join(run(work), db.Close()))
}

// pagesByKind has bbolt say what each page of a sound file is.
func pagesByKind(t *testing.T, content []byte) map[string][]int {
	kinds := map[string][]int{}
	withBolt(t, install(t, content, nil), false, func(tx *bbolt.Tx) error {
		kinds["later meta"], kinds["earlier meta"] = []int{tx.ID() % 2}, []int{1 - tx.ID()%2}
		for id := 2; id < int(tx.Size())/pageSize; id++ {
			info, err := tx.Page(id)
			must(t, err)
			kinds[info.Type] = append(kinds[info.Type], id)
			for i := 0; i < info.OverflowCount && info.Type != "free"; i++ {
				id++
				kinds["overflow"] = append(kinds["overflow"], id)
			}
		}
		return nil
	})
	return kinds
}

// A damage changes one page of a file.
type damage func(file []byte, id int, random *rand.Rand) []byte

func onPage(change func(page []byte, id int, random *rand.Rand)) damage {
	return func(file []byte, id int, random *rand.Rand) []byte {
		change(file[id*pageSize:][:pageSize], id, random)
		return file
	}
}

func scramble(part []byte, random *rand.Rand) {
	for i := range part {
		part[i] = byte(random.Int())
	}
}

func flip(part []byte, random *rand.Rand) { part[random.IntN(len(part))] ^= 1 << random.IntN(8) }

func inUse(page []byte) []byte { return page[:max(len(bytes.TrimRight(page, "\x00")), 1)] }

// pointTo sets the number at an offset. At 24 a branch has its first child, and a freelist its second page.
func pointTo(page []byte, offset, id int) { binary.NativeEndian.PutUint64(page[offset:], uint64(id)) }

var damages = map[string]damage{
	"zeroed":          onPage(func(p []byte, _ int, _ *rand.Rand) { clear(p) }),
	"zeroed header":   onPage(func(p []byte, _ int, _ *rand.Rand) { clear(p[:16]) }),
	"zeroed count":    onPage(func(p []byte, _ int, _ *rand.Rand) { clear(p[10:12]) }),
	"zeroed body":     onPage(func(p []byte, _ int, _ *rand.Rand) { clear(p[16:]) }),
	"random":          onPage(func(p []byte, _ int, r *rand.Rand) { scramble(p, r) }),
	"random count":    onPage(func(p []byte, _ int, r *rand.Rand) { scramble(p[10:12], r) }),
	"random overflow": onPage(func(p []byte, _ int, r *rand.Rand) { scramble(p[12:16], r) }),
	"random body":     onPage(func(p []byte, _ int, r *rand.Rand) { scramble(p[16:], r) }),
	"long count":      onPage(func(p []byte, _ int, _ *rand.Rand) { p[10], p[11] = 0xff, 0xff; pointTo(p, 16, 1<<30) }),
	"one more page":   onPage(func(p []byte, _ int, _ *rand.Rand) { p[12]++ }),
	"bit in header":   onPage(func(p []byte, _ int, r *rand.Rand) { flip(p[:16], r) }),
	"bit in elements": onPage(func(p []byte, _ int, r *rand.Rand) { flip(p[16:64], r) }),
	"bit in body":     onPage(func(p []byte, _ int, r *rand.Rand) { flip(inUse(p), r) }),
	"cycle":           onPage(func(p []byte, id int, _ *rand.Rand) { pointTo(p, 24, id); pointTo(p, 40, id) }),
	"other page":      onPage(func(p []byte, _ int, r *rand.Rand) { pointTo(p, 24, 2+r.IntN(30)) }),
	"truncated":       func(f []byte, id int, r *rand.Rand) []byte { return f[:id*pageSize+r.IntN(pageSize)] },
	"misplaced write": func(f []byte, id int, _ *rand.Rand) []byte {
		copy(f[id*pageSize:][:pageSize], f[min(id^1, len(f)/pageSize-1)*pageSize:])
		return f
	},
}

// forEachDamage runs a test with each kind of damage on each kind of page of a file.
func forEachDamage(t *testing.T, sound []byte, test func(t *testing.T, damaged []byte, random *rand.Rand)) {
	kinds := pagesByKind(t, sound)
	for _, kind := range []string{"later meta", "earlier meta", "freelist", "branch", "leaf", "overflow"} {
		for i, name := range slices.Sorted(maps.Keys(damages)) {
			for seed := range *damageSeeds {
				t.Run(fmt.Sprintf("%s/%s/seed %d", kind, name, seed), func(t *testing.T) {
					random := rand.New(rand.NewPCG(seed, uint64(i)))
					damaged := damages[name](bytes.Clone(sound), kinds[kind][random.IntN(len(kinds[kind]))], random)
					if n := allocatedBy(func() { test(t, damaged, random) }); n > 64<<20 {
						t.Errorf("%d bytes were allocated", n)
					}
				})
			}
		}
	}
}

func allocatedBy(work func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	work()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func wantConfigMaps(t *testing.T, s *store.Store, want configMaps) {
	t.Helper()
	if got := configMapsIn(s); !maps.Equal(got, want) {
		t.Fatalf("it has %d ConfigMaps, and not the %d that it should; its recovery is %q", len(got), len(want), s.Mishap)
	}
}

// wantSound checks a closed file by itself, as the store and as bbolt see it.
func wantSound(t *testing.T, path string, want configMaps) {
	t.Helper()
	alone := install(t, contentOf(t, path), nil)
	s := open(t, alone, store.Boot{})
	equal(t, "recovery", s.Mishap, "")
	wantConfigMaps(t, s, want)
	must(t, s.Close())
	withBolt(t, alone, false, func(tx *bbolt.Tx) (err error) {
		for fault := range tx.Check() {
			err = errors.Join(err, fault)
		}
		return err
	})
}

// wantFitForCommits changes a store and closes it.
func wantFitForCommits(t *testing.T, s *store.Store, path string, random *rand.Rand) {
	t.Helper()
	want := configMapsIn(s)
	for range 3 {
		changeSome(t, s, want, random)
	}
	must(t, s.Close())
	wantSound(t, path, want)
}

func TestDamageToTheStore(t *testing.T) {
	sample := newSample(t)
	forEachDamage(t, sample.store, func(t *testing.T, damaged []byte, random *rand.Rand) {
		path := install(t, damaged, sample.copy)
		s := open(t, path, store.Boot{})
		if strings.HasSuffix(s.Mishap, "its copy has taken over") {
			equal(t, "origin", s.Setting(store.OriginSetting), store.FromCopy)
			wantConfigMaps(t, s, sample.copied)
		} else {
			wantConfigMaps(t, s, sample.latest)
		}
		wantFitForCommits(t, s, path, random)
	})
}

func TestDamageToTheCopy(t *testing.T) {
	sample := newSample(t)
	forEachDamage(t, sample.copy, func(t *testing.T, damaged []byte, random *rand.Rand) {
		path := install(t, sample.store, damaged)
		s := open(t, path, store.Boot{})
		refreshCopy(t, s)
		wantSound(t, path+".copy", sample.latest)

		path = install(t, nil, damaged)
		s = open(t, path, store.Boot{})
		want := maps.Clone(sample.copied)
		if strings.HasSuffix(s.Mishap, "starts empty") {
			clear(want)
			equal(t, "whether the copy is kept", bytes.Equal(contentOf(t, path+".copy.corrupt-1"), damaged), true)
		} else if strings.Contains(t.Name(), "later_meta") && configMapsIn(s)["again"] == "" {
			delete(want, "again")
		}
		wantConfigMaps(t, s, want)
		wantFitForCommits(t, s, path, random)
	})
}

func TestDamageToABackup(t *testing.T) {
	sample := newSample(t)
	forEachDamage(t, sample.backup, func(t *testing.T, damaged []byte, random *rand.Rand) {
		path := install(t, sample.copy, nil)
		if _, err := store.Restore(path, bytes.NewReader(damaged)); err != nil {
			equal(t, "whether it says why", strings.Contains(err.Error(), "not a usable backup: it is damaged"), true)
			equal(t, "whether the store is untouched", bytes.Equal(contentOf(t, path), sample.copy), true)
			return
		}
		s := open(t, path, store.Boot{})
		wantConfigMaps(t, s, sample.latest)
		wantFitForCommits(t, s, path, random)
	})
}

func TestDamageWhileTheStoreIsOpen(t *testing.T) {
	sample := newSample(t)
	forEachDamage(t, sample.store, func(t *testing.T, damaged []byte, random *rand.Rand) {
		path := install(t, sample.store, sample.copy)
		s := open(t, path, store.Boot{})
		must(t, os.WriteFile(path, damaged, 0o600))
		want := maps.Clone(sample.latest)
		for range 4 {
			changeSome(t, s, want, random)
		}
		refreshCopy(t, s)
		must(t, s.Close())
		wantSound(t, path+".copy", want)
		wantConfigMaps(t, open(t, path, store.Boot{}), want)
	})
}

func TestADamagedFreelistLosesNothing(t *testing.T) {
	sample := newSample(t)
	clear(sample.store[pagesByKind(t, sample.store)["freelist"][0]*pageSize:][:pageSize])
	path := install(t, sample.store, nil)
	s := open(t, path, store.Boot{})
	wantConfigMaps(t, s, sample.latest)
	equal(t, "origin", s.Setting(store.OriginSetting), "")
	if !strings.HasSuffix(s.Mishap, path+".corrupt-1, and the store was rebuilt from it with nothing lost") {
		t.Errorf("the recovery is %q", s.Mishap)
	}
}

// asEarlierRelease commits as a release without checksums does: it drops the fields of the state that it does not know.
func asEarlierRelease(t *testing.T, path string) {
	withBolt(t, path, true, func(tx *bbolt.Tx) error {
		metas := tx.Bucket([]byte("meta"))
		var state map[string]json.RawMessage
		must(t, json.Unmarshal(metas.Get([]byte("state")), &state))
		delete(state, "txid")
		encoded, err := json.Marshal(state)
		must(t, errors.Join(err, tx.Bucket([]byte("objects")).Delete([]byte("configmaps/default/large"))))
		return metas.Put([]byte("state"), encoded)
	})
}

func TestAStoreThatAnEarlierReleaseWroteLast(t *testing.T) {
	sample := newSample(t)
	path := install(t, sample.store, nil)
	asEarlierRelease(t, path)
	delete(sample.latest, "large")
	wantSound(t, path, sample.latest)

	// Without a checksum, a wrong freelist may be the only sign of pages that the tree has lost.
	damaged := contentOf(t, path)
	clear(damaged[pagesByKind(t, damaged)["freelist"][0]*pageSize:][:pageSize])
	wantConfigMaps(t, open(t, install(t, damaged, sample.copy), store.Boot{}), sample.copied)
	wantConfigMaps(t, open(t, install(t, damaged, nil), store.Boot{}), sample.latest)
}

func TestDamageIsNotTakenForALaterRelease(t *testing.T) {
	sample := newSample(t)
	flips := map[string]string{"format1": "format3", "configmaps/default/latest": "configmapr/default/latest"}
	for sound, damaged := range flips {
		path := install(t, bytes.ReplaceAll(sample.store, []byte(sound), []byte(damaged)), sample.copy)
		wantConfigMaps(t, open(t, path, store.Boot{}), sample.copied)
	}
}

func TestAFileThatIsLostWhileOpenIsWrittenAnew(t *testing.T) {
	for _, lose := range []func(string) error{os.Remove, func(path string) error { return os.Truncate(path, 0) }} {
		path := tempPath(t)
		s := open(t, path, store.Boot{})
		repairs := 0
		s.Repaired = func(error) {
			repairs++
			create(t, s, specs.Events, "repaired")
		}
		putAll(t, s, configMaps{"a": "1"})
		must(t, lose(path))
		putAll(t, s, configMaps{"b": "2"})
		putAll(t, s, configMaps{"c": "3"})
		equal(t, "repairs", repairs, 1)
		wantSound(t, path, configMaps{"a": "1", "b": "2", "c": "3"})
		if _, err := store.Open(path, store.Boot{}); !errors.Is(err, store.ErrLocked) {
			t.Errorf("a second Open gave %v", err)
		}
	}
}

// The checks know how bbolt lays out its pages. This holds them to all that it really writes.
func TestASoundFileIsNeverTakenForDamaged(t *testing.T) {
	for seed := range *damageSeeds {
		path, want, random := tempPath(t), configMaps{}, rand.New(rand.NewPCG(seed, 0))
		for round := range 12 {
			s := open(t, path, store.Boot{})
			s.Repaired = func(damage error) { t.Errorf("seed %d: %v", seed, damage) }
			equal(t, fmt.Sprint("recovery with seed ", seed), s.Mishap, "")
			wantConfigMaps(t, s, want)
			for range 20 {
				changeSome(t, s, want, random)
			}
			if round%4 == 3 {
				for name := range want {
					want[name] = ""
				}
				putAll(t, s, want)
				clear(want)
			}
			must(t, s.Close())
		}
	}
}

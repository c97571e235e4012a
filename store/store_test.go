package store_test

import (
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.etcd.io/bbolt"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth/specs"
	"berth/store"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

func tempPath(t *testing.T) string { return filepath.Join(t.TempDir(), "berth.db") }

func open(t *testing.T, path string, boot store.Boot) *store.Store {
	t.Helper()
	s, err := store.Open(path, boot)
	must(t, err)
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func named(kind *specs.Kind, name string) specs.Record {
	obj := kind.New()
	obj.SetNamespace("default")
	obj.SetName(name)
	return specs.Record{Object: obj}
}

func podKey(name string) specs.Key { return specs.KeyOf(named(specs.Pods, name).Object) }

func create(t *testing.T, s *store.Store, kind *specs.Kind, names ...string) {
	t.Helper()
	must(t, s.Update(func(tx *store.Tx) error {
		for _, name := range names {
			tx.Create(named(kind, name))
		}
		return nil
	}))
}

func names(records []specs.Record) string {
	var all []string
	for _, record := range records {
		all = append(all, record.Object.GetName())
	}
	return strings.Join(all, " ")
}

func listed(s *store.Store, kind *specs.Kind) string {
	records, _ := s.List(kind, "")
	return names(records)
}

// afterCrash opens what is on disk at this moment, without the store having been closed.
func afterCrash(t *testing.T, path string, boot store.Boot) *store.Store {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	copied := tempPath(t)
	must(t, os.WriteFile(copied, data, 0o600))
	return open(t, copied, boot)
}

func TestACommitIsOnDiskInCreationOrder(t *testing.T) {
	path := tempPath(t)
	s := open(t, path, store.Boot{})
	create(t, s, specs.Pods, "z", "m")
	create(t, s, specs.Pods, "a")
	before, _ := s.List(specs.Pods, "default")

	again := afterCrash(t, path, store.Boot{})
	after, _ := again.List(specs.Pods, "default")
	equal(t, "records", after, before)
	create(t, again, specs.Pods, "b")
	equal(t, "order", listed(again, specs.Pods), "z m a b")
	info, err := os.Stat(path)
	must(t, err)
	equal(t, "mode", info.Mode(), 0o600)
}

func TestATransactionSeesItsOwnChangesAndNobodyElseDoes(t *testing.T) {
	s := open(t, tempPath(t), store.Boot{})
	create(t, s, specs.Pods, "a", "b", "c")
	refused := errors.New("refused")
	work := func(tx *store.Tx) error {
		record, _ := tx.Get(podKey("a"))
		record.Object = specs.Copy(record.Object)
		record.Object.SetOwnerReferences([]metav1.OwnerReference{{UID: "owner", Controller: new(true)}})
		tx.Put(record)
		tx.Remove(podKey("b"))
		tx.Remove(podKey("b"))
		tx.Create(named(specs.Pods, "d"))
		equal(t, "all", names(tx.List(specs.Pods, "")), "a c d")
		equal(t, "owned", names(tx.Owned("owner")), "a")
		equal(t, "ownerless", names(tx.Ownerless(specs.Pods, "default")), "c d")
		equal(t, "count", tx.Count(specs.Pods), 3)
		equal(t, "from outside", listed(s, specs.Pods), "a b c")
		return nil
	}
	must(t, s.DryRun(work))
	if err := s.Update(func(tx *store.Tx) error { return errors.Join(work(tx), refused) }); !errors.Is(err, refused) {
		t.Fatal(err)
	}
	must(t, s.Update(work))
	equal(t, "after the commit", listed(s, specs.Pods), "a c d")
}

func TestAFailedWriteChangesNothing(t *testing.T) {
	s := open(t, tempPath(t), store.Boot{})
	must(t, s.Close())
	err := s.Update(func(tx *store.Tx) error {
		tx.Create(named(specs.Pods, "a"))
		return nil
	})
	if err == nil || listed(s, specs.Pods) != "" {
		t.Fatalf("got %v, and the pods %q", err, listed(s, specs.Pods))
	}
}

func TestEventsWaitForAnotherCommitAndVersionsAreNeverReused(t *testing.T) {
	path := tempPath(t)
	s := open(t, path, store.Boot{})
	create(t, s, specs.Pods, "a")
	create(t, s, specs.Events, "first", "second")
	_, handedOut := s.List(specs.Events, "")

	again := afterCrash(t, path, store.Boot{})
	equal(t, "events on disk", listed(again, specs.Events), "")
	if _, _, err := again.Since(handedOut); !errors.Is(err, store.ErrExpired) {
		t.Errorf("a version from before the crash gave %v", err)
	}
	if _, version := again.List(specs.Pods, ""); version <= handedOut {
		t.Errorf("the version went from %d to %d", handedOut, version)
	}
	create(t, s, specs.Pods, "b")
	equal(t, "events on disk", listed(afterCrash(t, path, store.Boot{}), specs.Events), "first second")
}

func TestTheJournalHasOneChangeForEachObject(t *testing.T) {
	s := open(t, tempPath(t), store.Boot{})
	create(t, s, specs.Pods, "edited", "replaced")
	_, version := s.List(specs.Pods, "")
	_, more, err := s.Since(version)
	must(t, err)
	must(t, s.Update(func(tx *store.Tx) error {
		tx.Put(named(specs.Pods, "edited"))
		tx.Create(named(specs.Pods, "fleeting"))
		tx.Remove(podKey("fleeting"))
		tx.Remove(podKey("replaced"))
		tx.Create(named(specs.Pods, "replaced"))
		tx.Put(named(specs.Pods, "edited"))
		return nil
	}))
	<-more
	changes, _, err := s.Since(version)
	must(t, err)
	var got []string
	for _, c := range changes {
		got = append(got, fmt.Sprint(c.Key.Name, " ", c.Before != nil, c.After != nil))
	}
	equal(t, "changes", got, []string{"replaced true false", "replaced false true", "edited true true"})
}

func TestElapsedTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := tempPath(t)
		s := open(t, path, store.Boot{ID: "first", Uptime: time.Hour})
		time.Sleep(time.Minute)
		create(t, s, specs.Pods, "a")
		equal(t, "after a restart", afterCrash(t, path, store.Boot{ID: "first", Uptime: time.Hour + 5*time.Minute}).Now().Elapsed, 5*time.Minute)
		equal(t, "after a reboot", afterCrash(t, path, store.Boot{ID: "second", Uptime: 9 * time.Hour}).Now().Elapsed, time.Minute)
	})
}

func TestASecondOpenIsRefused(t *testing.T) {
	path := tempPath(t)
	open(t, path, store.Boot{})
	if _, err := store.Open(path, store.Boot{}); !errors.Is(err, store.ErrLocked) {
		t.Fatal(err)
	}
}

func TestANewerFormatIsRefusedUntouched(t *testing.T) {
	path := tempPath(t)
	s := open(t, path, store.Boot{})
	create(t, s, specs.Pods, "a")
	must(t, s.Close())
	db, err := bbolt.Open(path, 0o600, nil)
	must(t, err)
	must(t, errors.Join(db.Update(func(tx *bbolt.Tx) error { return tx.Bucket([]byte("meta")).Put([]byte("format"), []byte("99")) }), db.Close()))
	before, _ := os.ReadFile(path)
	if _, err := store.Open(path, store.Boot{}); !errors.Is(err, store.ErrNewerFormat) {
		t.Fatal(err)
	}
	after, _ := os.ReadFile(path)
	equal(t, "file", after, before)
}

// The fixture was written by a real agent after one rollout. It must never be regenerated.
func TestFormat1OpensWhole(t *testing.T) {
	packed, err := os.Open("testdata/format1.db.gz")
	must(t, err)
	defer func() { _ = packed.Close() }()
	unpacked, err := gzip.NewReader(packed)
	must(t, err)
	data, err := io.ReadAll(unpacked)
	must(t, err)
	path := tempPath(t)
	must(t, os.WriteFile(path, data, 0o600))

	s := open(t, path, store.Boot{})
	equal(t, "the choice of containerd", s.Setting("containerd"), "private")
	deployments, _ := s.List(specs.Deployments, "")
	sets, _ := s.List(specs.ReplicaSets, "")
	pods, _ := s.List(specs.Pods, "")
	equal(t, "deployments, sets and pods", []int{len(deployments), len(sets), len(pods)}, []int{1, 2, 3})
	web := deployments[0].Object.(*appsv1.Deployment)
	equal(t, "the newer set", sets[1].Object.GetName(), "web-"+specs.TemplateHash(&web.Spec.Template, 0))
	equal(t, "available", web.Status.AvailableReplicas, 3)
	equal(t, "whether a pod is ready, since a time that has passed",
		specs.IsReady(pods[0].Object.(*corev1.Pod)) && pods[0].Ready > 0 && pods[0].Ready <= s.Now().Elapsed, true)
}

package daemon

import (
	"context"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth/specs"
	"berth/store"
)

// fakeUnit stands in for both the agent and systemd. Its pods never stop.
type fakeUnit struct {
	*testing.T
	objects                     *store.Store
	synced, stopRequested, done chan struct{}
	hung, shuttingDown          atomic.Bool

	mu    sync.Mutex
	heard []string
}

func (f *fakeUnit) Synced() <-chan struct{} { return f.synced }

func (f *fakeUnit) Ping(ctx context.Context) error {
	if f.hung.Load() {
		<-ctx.Done()
	}
	return ctx.Err()
}

func (f *fakeUnit) StopPods(ctx context.Context) error {
	f.hear("StopPods")
	<-ctx.Done()
	return ctx.Err()
}

func (f *fakeUnit) hear(state string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.heard = append(f.heard, state)
}

// want compares what is heard until some time has passed.
func (f *fakeUnit) want(within time.Duration, states ...string) {
	f.Helper()
	time.Sleep(within)
	synctest.Wait()
	f.mu.Lock()
	defer f.mu.Unlock()
	if diff := cmp.Diff(states, f.heard); diff != "" {
		f.Fatal(diff)
	}
	f.heard = nil
}

func (f *fakeUnit) addPod(name string, grace int64, phase corev1.PodPhase, ready corev1.ConditionStatus) {
	f.Helper()
	if err := f.objects.Update(func(tx *store.Tx) error {
		tx.Create(specs.Record{Object: &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name}, Spec: corev1.PodSpec{TerminationGracePeriodSeconds: &grace},
			Status: corev1.PodStatus{Phase: phase, Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: ready}}},
		}})
		return nil
	}); err != nil {
		f.Fatal(err)
	}
}

func underSystemd(t *testing.T, watchdog time.Duration, test func(*fakeUnit)) {
	synctest.Test(t, func(t *testing.T) {
		objects, err := store.Open(filepath.Join(t.TempDir(), "berth.db"), store.Boot{})
		if err != nil {
			t.Fatal(err)
		}
		defer func() { _ = objects.Close() }()
		f := &fakeUnit{T: t, objects: objects, synced: make(chan struct{}), stopRequested: make(chan struct{}), done: make(chan struct{})}
		u := unit{
			agent: f, objects: objects, drain: time.Second, log: zap.NewNop(),
			notify: f.hear, watchdog: watchdog, shuttingDown: func(context.Context) bool { return f.shuttingDown.Load() },
		}
		go func() {
			u.run(t.Context(), f.stopRequested)
			close(f.done)
		}()
		synctest.Wait()
		f.mu.Lock()
		f.heard = slices.DeleteFunc(f.heard, func(state string) bool { return state == "WATCHDOG=1" }) // it may come first or second
		f.mu.Unlock()
		f.want(0, "STATUS=waiting for containerd")
		test(f)
	})
}

func TestTheStatusLineFollowsThePods(t *testing.T) {
	underSystemd(t, 0, func(f *fakeUnit) {
		close(f.synced)
		f.want(0, "STATUS=0 of 0 pods ready")
		f.addPod("a", 30, corev1.PodRunning, corev1.ConditionTrue)
		f.addPod("b", 30, corev1.PodRunning, corev1.ConditionFalse)
		f.want(time.Hour, "STATUS=1 of 2 pods ready")
		f.addPod("c", 30, corev1.PodSucceeded, corev1.ConditionFalse)
		f.want(time.Hour)
	})
}

func TestOnlyAResponsiveLoopFeedsTheWatchdog(t *testing.T) {
	underSystemd(t, time.Minute, func(f *fakeUnit) {
		f.want(30*time.Second, "WATCHDOG=1", "WATCHDOG=1")
		f.hung.Store(true)
		f.want(time.Hour)
	})
}

func TestAStopOfTheUnitStopsNoPod(t *testing.T) {
	underSystemd(t, 0, func(f *fakeUnit) {
		close(f.stopRequested)
		f.want(0, "STOPPING=1", "STATUS=stopped; pods run on")
		<-f.done
	})
}

func TestAShutdownWaitsForTheLongestGracePeriod(t *testing.T) {
	underSystemd(t, 0, func(f *fakeUnit) {
		f.addPod("quick", 30, corev1.PodRunning, corev1.ConditionTrue)
		f.addPod("slow", 300, corev1.PodRunning, corev1.ConditionTrue)
		f.addPod("ended", 9000, corev1.PodFailed, corev1.ConditionFalse)
		f.shuttingDown.Store(true)
		began := time.Now()
		close(f.stopRequested)
		f.want(0, "STOPPING=1", "STATUS=stopping pods\nEXTEND_TIMEOUT_USEC=346000000", "StopPods")
		<-f.done
		if waited := time.Since(began); waited != 316*time.Second {
			f.Fatalf("it gave up after %s", waited)
		}
	})
}

func TestJournalLinesHaveAPriority(t *testing.T) {
	var lines strings.Builder
	log := zap.New(zapcore.NewCore(JournalEncoder(), zapcore.AddSync(&lines), zap.InfoLevel))
	log.Info("plain")
	log.With(zap.String("pod", "a")).Warn("two\n<0>lines", zap.Duration("took", time.Second))
	log.Error("bad", zap.String("message", "x\ny"))
	if diff := cmp.Diff(`<6>plain
<4>two\n<0>lines {"pod": "a", "took": "1s"}
<3>bad {"message": "x\ny"}
`, lines.String()); diff != "" {
		t.Fatal(diff)
	}
}

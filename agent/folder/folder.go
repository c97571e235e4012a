// Package folder makes the node follow a folder of manifests.
//
// A manifest is applied when it differs from the one that the folder last had for
// its object, and only then. So what has happened to the object since, a rollback above all, stays.
// An object is removed only when all of the folder could be read, from the disks that it was on before.
package folder

import (
	"cmp"
	"context"
	"slices"
	"time"

	"go.uber.org/zap"
	"k8s.io/apimachinery/pkg/util/rand"

	"berth/internal/sleep"
	"berth/specs"
	"berth/store"
)

const (
	// pollPeriod is also how long the folder must stand still before it is read.
	pollPeriod = 500 * time.Millisecond
	// pruneDelay is how long an object must be missing before it is removed: a checkout may be under way.
	pruneDelay  = 10 * time.Second
	retryPeriod = 10 * time.Second
)

// The reasons of the node's problems.
const (
	reasonBadManifest = "BadManifest"
	reasonDiskMissing = "ManifestDiskMissing"
)

// Follower follows one folder.
type Follower struct {
	Path string
	// VersionFile, if it is set, is where a Version from a registry is kept, as JSON. It need not exist yet.
	VersionFile string
	Store       *store.Store
	// Apply is what "berth apply" does with one manifest.
	Apply func(*store.Tx, specs.Manifest) (warnings, problems specs.Problems)
	// Warn records an event about the node. It stands in for Event and SetProblem where those are nil.
	Warn func(reason, message string)
	// Event records an event about an object, or for nil about the node.
	Event func(about specs.Object, eventType, reason, message string)
	// SetProblem says all that is wrong with the node for one reason.
	SetProblem func(reason string, messages ...string)
	// Applied, if it is set, is called whenever all of the folder is in the store, but for routes that are refused.
	Applied func()
	// SkipUnsupported skips the kinds that berth does not run.
	SkipUnsupported bool
	Log             *zap.Logger

	readMounts func() (mountTable, error)

	polled, read string // the folder's fingerprint at the last poll, and when it was last read
	trees        map[string]*tree
	wanted       map[specs.Key]bool
	expired      map[specs.Key]bool // those that are wanted, and have run and been removed
	missing      map[specs.Key]time.Time
	unreferenced map[string]time.Time // the former bases that are not applied yet, and since when
	warned       map[specs.Problem]bool
	hasVersion   bool
	hasProblems  bool
	retryAt      time.Time
}

// Run works until ctx ends.
func (f *Follower) Run(ctx context.Context) {
	f.polled, f.read = "unknown", "never"
	if f.readMounts == nil {
		f.readMounts = hostMounts
	}
	for {
		f.poll(ctx)
		if !sleep.For(ctx, pollPeriod) {
			return
		}
	}
}

func (f *Follower) poll(ctx context.Context) {
	now := f.scan()
	if now.fingerprint != f.polled {
		f.polled = now.fingerprint
		return
	}
	// Another look brings back what was deleted by hand, and tries again what was refused.
	retry := time.Now().After(f.retryAt) && (f.hasProblems || len(f.unreferenced) > 0 || f.lacksAny())
	if now.fingerprint != f.read || retry {
		f.sync(ctx, now)
		return
	}
	f.prune()
}

func (f *Follower) lacksAny() bool {
	for key := range f.wanted {
		if record, ok := f.Store.Get(key); !ok && !f.expired[key] || isDeletedWhileBound(record.Object) {
			return true
		}
	}
	return false
}

// sync reads the folder, applies what has changed, and works out what is missing from it.
func (f *Follower) sync(ctx context.Context, now listing) {
	before := loadCheckpoint(f.Store)
	if slices.Contains(now.markers, before.marker()) {
		before = checkpoint{Folder: before.Folder, Bases: before.Bases, accepted: true}
	}
	before.Token = cmp.Or(before.Token, rand.String(6))
	disks := newDisks(f.Path, before, f.readMounts)
	sources, bases := f.readSources(ctx, now.sources, disks, before)
	version, fromRegistry := f.readVersion()
	sources = append(fromRegistry, sources...)
	if ctx.Err() != nil || f.scan().fingerprint != now.fingerprint {
		return // what was read may be half of one checkout and half of the next, or from under a mount
	}
	f.read, f.retryAt = now.fingerprint, time.Now().Add(retryPeriod)

	defer f.announceVersion(f.Store.Setting(specs.ManifestVersionSetting))
	var after checkpoint
	problems := f.applyAll(sources, func(tx *store.Tx) {
		after = f.nextCheckpoint(tx, before, disks, sources)
		after.Bases = bases
		after.save(tx)
		f.recordVersion(tx, version, sources)
	})
	if disks.err != nil {
		problems = append(problems, specs.Problem{Source: f.Path, Message: disks.err.Error()})
	}
	routeProblems := routeProblemsOf(sources)
	diskProblems := after.explainUnmounted(disks.unmounted)
	if len(problems)+len(diskProblems)+len(f.unreferenced) > 0 {
		f.missing = nil // it may be in what has not been read
	} else {
		f.findMissing(after.Held, len(routeProblems) > 0)
		diskProblems = after.explainHeld()
		if f.Applied != nil {
			f.Applied()
		}
	}
	f.report(append(problems, routeProblems...), diskProblems)
}

func (f *Follower) report(problems specs.Problems, diskProblems []string) {
	var messages []string
	for _, problem := range problems {
		messages = append(messages, problem.String())
	}
	f.setProblem(reasonBadManifest, messages)
	f.setProblem(reasonDiskMissing, diskProblems)
	had := f.hasProblems
	f.hasProblems = len(messages)+len(diskProblems) > 0
	if had && !f.hasProblems {
		f.Log.Info("manifest folder: every file is valid again")
	}
}

func (f *Follower) setProblem(reason string, messages []string) {
	if f.SetProblem != nil {
		f.SetProblem(reason, messages...)
		return
	}
	for _, message := range messages {
		f.Warn(reason, message) // at each retry, so that the event's time shows that it still holds
	}
}

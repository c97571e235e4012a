package specs

import (
	"cmp"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Key identifies an object.
type Key struct {
	Kind      *Kind
	Namespace string
	Name      string
}

// KeyOf returns an object's key.
func KeyOf(obj Object) Key { return Key{KindOf(obj), obj.GetNamespace(), obj.GetName()} }

// String returns "pods/default/web".
func (k Key) String() string { return k.Kind.Resource + "/" + k.Namespace + "/" + k.Name }

// Compare orders keys by kind, namespace and name.
func (k Key) Compare(other Key) int {
	return cmp.Or(cmp.Compare(k.Kind.Resource, other.Kind.Resource),
		cmp.Compare(k.Namespace, other.Namespace), cmp.Compare(k.Name, other.Name))
}

// OwnerOf returns the key and UID of the object that controls obj, if berth knows its kind.
func OwnerOf(obj Object) (Key, types.UID, bool) {
	ref := metav1.GetControllerOfNoCopy(obj)
	if ref == nil {
		return Key{}, "", false
	}
	kind, ok := KindFor(ref.APIVersion, ref.Kind)
	if !ok {
		return Key{}, "", false
	}
	return kind.Key(obj.GetNamespace(), ref.Name), ref.UID, true
}

// Now is one moment on both of the node's clocks.
type Now struct {
	// Wall is for timestamps that people read. It may jump, so it decides nothing.
	Wall time.Time
	// Elapsed only grows, across restarts and reboots too. Deadlines run on it.
	Elapsed time.Duration
	// Awake is the elapsed time at which this agent started.
	Awake time.Duration
}

// Timestamp is the wall clock in the API's resolution of whole seconds.
func (n Now) Timestamp() metav1.Time { return Timestamp(n.Wall) }

// Timestamp rounds a time down to what survives a trip through JSON.
func Timestamp(t time.Time) metav1.Time { return metav1.NewTime(t.Truncate(time.Second)) }

// Marks are what the node records about an object, above all when things happened to it, without the
// wall clock. They are stored beside the object and never leave the node. Times are values of Now.Elapsed.
type Marks struct {
	Sequence uint64        `json:"sequence"` // lower means created earlier
	Created  time.Duration `json:"created"`
	Ready    time.Duration `json:"ready,omitempty"` // when a pod last turned ready
	// Unready is when a pod last stopped being ready, was deleted while it was ready, or ended.
	Unready time.Duration `json:"unready,omitempty"`
	// CountedBy is the Job that has counted a pod's outcome, or has decided not to.
	CountedBy types.UID    `json:"countedBy,omitempty"`
	Job       JobMarks     `json:"job,omitzero"`
	CronJob   CronJobMarks `json:"cronJob,omitzero"`
	// Progressed is when a workload's Progressing condition was last updated, or a pod's update in place began.
	Progressed time.Duration `json:"progressed,omitempty"`
	// Termination, on a pod, is the request that it end in the phase Failed.
	Termination *Termination `json:"termination,omitempty"`
	// Admitted, on a claim, is the Sequence of the youngest pod that may mount it.
	Admitted uint64 `json:"admitted,omitempty"`
	// DataIn is where a claim has had data: a volume's folder, or OwnFolder. It is bound to nothing else unasked.
	DataIn string `json:"dataIn,omitempty"`
	// Unused marks a claim that pods have been admitted to, and whose folder has not been made yet.
	Unused bool `json:"unused,omitempty"`
	// Accepted marks a claim that may take its folder whatever that holds, or a volume whose next claim may.
	Accepted bool `json:"accepted,omitempty"`
	// Uninspected marks a claim or a volume that is not bound until the agent has looked on disk for its data.
	Uninspected bool `json:"uninspected,omitempty"`

	// Completed is the last of a workload's revisions to have completed, and Pulling the one whose
	// images it last asked for.
	Completed string `json:"completed,omitempty"`
	Pulling   string `json:"pulling,omitempty"`
	// Checking is the revision for which a workload has asked whether its claims can be copied.
	Checking string      `json:"checking,omitempty"`
	Restore  DataRestore `json:"restore,omitzero"`
	// Peak measures the furthest that a rollout has come. PeakOf is the revision or the generation that it is for.
	Peak   int32 `json:"peak,omitempty"`
	PeakOf int64 `json:"peakOf,omitempty"`
	// RolledBack is the generation of a workload that an automatic rollback made.
	RolledBack int64 `json:"rolledBack,omitempty"`
	// PodFailed is when a DaemonSet last deleted a failed pod, and PodBackoff how long it then waits to delete another.
	PodFailed  time.Duration `json:"podFailed,omitempty"`
	PodBackoff time.Duration `json:"podBackoff,omitempty"`

	// Filed is a digest of the manifest that the manifest folder last had for the object.
	Filed   string `json:"filed,omitempty"`
	FiledIn string `json:"filedIn,omitempty"` // the path of its file
	// Followed says that nobody has applied the object by hand since, so that it goes when that manifest does.
	Followed bool `json:"followed,omitempty"`

	// Recovered marks an object that the store had lost, such as a pod that was rebuilt from its containers.
	// Held marks a workload that waits to be applied again.
	Recovered bool `json:"recovered,omitempty"`
	Held      bool `json:"held,omitempty"`
	// RetainsClaims marks a StatefulSet whose surplus pods may be so only because the store was lost or restored.
	// Their claims are kept. AwaitsFolder says that the manifest folder has not yet compared it with its file.
	RetainsClaims bool `json:"retainsClaims,omitempty"`
	AwaitsFolder  bool `json:"awaitsFolder,omitempty"`
}

// JobMarks are the marks of a Job.
type JobMarks struct {
	// Started is when it started or was last resumed.
	Started  time.Duration `json:"started,omitempty"`
	Finished time.Duration `json:"finished,omitempty"`
	// Failures is how many pods have failed since the last success. The back-off counts from LastFailure.
	Failures    int64         `json:"failures,omitempty"`
	LastFailure time.Duration `json:"lastFailure,omitempty"`
	// NodeFull says that it lacks pods for want of room, and has said so.
	NodeFull bool `json:"nodeFull,omitempty"`
}

// CronJobMarks are the marks of a CronJob. Those of the type int64 are wall times, in seconds since 1970.
type CronJobMarks struct {
	// Handled lists the periods of wall time in which nothing is left to run. Updated is when that last changed.
	Handled string        `json:"handled,omitempty"`
	Updated time.Duration `json:"updated,omitempty"`
	// Schedule is the time zone and the schedule that the last pass saw. They changed at Rescheduled, and nothing up to
	// then is run while the CronJob and its Jobs still have the digest RescheduledState.
	Schedule         string `json:"schedule,omitempty"`
	Rescheduled      int64  `json:"rescheduled,omitempty"`
	RescheduledState string `json:"rescheduledState,omitempty"`
	// Skipped is the last time of which an event has said why it is not run.
	Skipped int64 `json:"skipped,omitempty"`
	// LastSuccess is when the Job of status.lastSuccessfulTime finished.
	LastSuccess time.Duration `json:"lastSuccess,omitempty"`
}

// Record is an object with its marks.
type Record struct {
	Object Object
	Marks
}

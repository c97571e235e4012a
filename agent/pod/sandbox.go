package pod

import (
	"crypto/rand"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Sandboxes makes what the containers of a pod share.
type Sandboxes interface {
	// Ensure returns a pod's sandbox, creating it if it is missing or incomplete.
	Ensure(pod *corev1.Pod) (Sandbox, error)
	// Lookup returns a pod's sandbox if it is complete.
	Lookup(pod *corev1.Pod) (Sandbox, bool)
	// MarkServing sets what Lookup gives as Sandbox.Serving.
	MarkServing(uid types.UID, serving bool) error
	// Remove succeeds on a sandbox that is gone.
	Remove(uid types.UID) error
	List() ([]types.UID, error)
}

// Sandbox is a pod without its containers.
type Sandbox struct {
	// ID distinguishes it from the sandboxes that the pod had before a reboot. It is made by RandomID.
	ID         string
	IP, HostIP string
	Hostname   string
	Namespaces Namespaces
	Mounts     []Mount
	// Serving says that the pod was last known to take traffic. It is for an agent that has lost its store.
	Serving bool
}

// RandomID returns a few letters and digits.
func RandomID() string { return strings.ToLower(rand.Text()[:6]) }

// newID makes a container's ID from its pod's UID, so that an event leads to its worker without a look-up,
// and from its sandbox's ID. Names would not do: containerd refuses some that Kubernetes allows.
func newID(pod types.UID, sandbox *Sandbox) string {
	return string(pod) + "." + sandbox.ID + RandomID()
}

// holds reports whether a container was made in this sandbox.
func (s *Sandbox) holds(id string) bool {
	_, own, _ := strings.Cut(id, ".")
	return s != nil && strings.HasPrefix(own, s.ID)
}

func podOfID(id string) types.UID {
	uid, _, _ := strings.Cut(id, ".")
	return types.UID(uid)
}

const idScheme = "containerd://"

// IDOf returns the runtime's ID for a containerID in a pod's status.
func IDOf(containerID string) string { return strings.TrimPrefix(containerID, idScheme) }

package diagnose

import (
	"fmt"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"berth/cmd/berth/internal/human"
	"berth/specs"
)

// Storage is what is needed, beside a claim, to find its folder and its problems.
type Storage struct {
	Node          *corev1.Node
	Volumes, Pods []specs.Object
	// Events must have been sorted by SortEvents.
	Events []specs.Object
}

func (s Storage) volume(claim *corev1.PersistentVolumeClaim) *corev1.PersistentVolume {
	for _, volume := range s.Volumes {
		if volume.GetName() == claim.Spec.VolumeName {
			return volume.(*corev1.PersistentVolume)
		}
	}
	return nil
}

// Path returns a claim's folder on the node, or "" if it has none.
func (s Storage) Path(claim *corev1.PersistentVolumeClaim) string {
	volume := s.volume(claim)
	ownFolders := s.Node.Annotations[specs.ClaimsFolderAnnotation]
	switch {
	case claim.Status.Phase != corev1.ClaimBound:
	case volume != nil:
		return specs.FolderOf(volume)
	case claim.Spec.VolumeName == "" && ownFolders != "":
		return path.Join(ownFolders, claim.Namespace, claim.Name)
	}
	return ""
}

// users returns the names of the pods that use a claim and have not finished.
func (s Storage) users(claim *corev1.PersistentVolumeClaim) (names []string) {
	for _, obj := range s.Pods {
		pod := obj.(*corev1.Pod)
		if !specs.IsTerminal(pod) && slices.Contains(specs.ClaimsOf(pod), specs.KeyOf(claim)) {
			names = append(names, pod.Name)
		}
	}
	return names
}

// Problems says what is wrong with a claim.
func (s Storage) Problems(claim *corev1.PersistentVolumeClaim) (problems []string) {
	for _, c := range claim.Status.Conditions {
		problems = append(problems, c.Message)
	}
	deleted := claim.DeletionTimestamp != nil
	users := s.users(claim)
	latest := s.latestEvent(claim)
	switch {
	case deleted && len(users) > 0:
		problems = append(problems, s.stillInUse(claim, users))
	case deleted && latest != nil && latest.Reason == "VolumeFailedDelete":
		problems = append(problems, "deleted, but it cannot be removed yet: "+human.OneLine(latest.Message))
	case claim.Status.Phase == corev1.ClaimPending && !specs.IsPlainFolder(claim):
		problems = append(problems, s.whyPending(claim))
	}
	return problems
}

// latestEvent returns the last event about a claim, or nil.
func (s Storage) latestEvent(claim *corev1.PersistentVolumeClaim) *corev1.Event {
	for _, obj := range slices.Backward(s.Events) {
		if e := obj.(*corev1.Event); e.InvolvedObject.UID == claim.UID {
			return e
		}
	}
	return nil
}

func (s Storage) stillInUse(claim *corev1.PersistentVolumeClaim, users []string) string {
	outcome := "then its data in " + s.Path(claim) + " is deleted, or kept only for a while as a snapshot"
	if claim.Spec.VolumeName != "" {
		outcome = "its volume keeps the data"
	}
	return fmt.Sprintf("deleted, but still in use by %s. No new pod can use it. It goes with its last pod; %s",
		strings.Join(users, ", "), outcome)
}

func (s Storage) whyPending(claim *corev1.PersistentVolumeClaim) string {
	const missing = "pending: the volume that it asks for is not there"
	volume := s.volume(claim)
	if volume == nil {
		return missing
	}
	other := volume.Spec.ClaimRef
	if other == nil || other.Namespace == claim.Namespace && other.Name == claim.Name {
		return missing
	}
	return fmt.Sprintf("pending: its volume %s belongs to the claim %s/%s. If that claim is gone, "+
		"apply the volume with 'claimRef: null' in its spec to hand its data over",
		volume.Name, other.Namespace, other.Name)
}

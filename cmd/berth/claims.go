package main

import (
	"fmt"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"berth/agent/client"
	"berth/specs"
)

// claimView is what status and describe need to know beside a claim.
type claimView struct {
	node          *corev1.Node
	volumes, pods []specs.Object
}

func (s *session) claimView(pods []specs.Object) (view claimView, err error) {
	view.pods = pods
	view.node, err = s.agent.Node(s.ctx)
	if err != nil {
		return view, err
	}
	view.volumes, err = s.agent.List(s.ctx, client.Query{Kind: specs.Volumes})
	return view, err
}

func (v claimView) volume(claim *corev1.PersistentVolumeClaim) *corev1.PersistentVolume {
	for _, volume := range v.volumes {
		if volume.GetName() == claim.Spec.VolumeName {
			return volume.(*corev1.PersistentVolume)
		}
	}
	return nil
}

// path returns a claim's folder on the node, or "" if it has none.
func (v claimView) path(claim *corev1.PersistentVolumeClaim) string {
	volume, ownFolders := v.volume(claim), v.node.Annotations[specs.ClaimsFolderAnnotation]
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
func (v claimView) users(claim *corev1.PersistentVolumeClaim) (names []string) {
	for _, obj := range v.pods {
		if pod := obj.(*corev1.Pod); !specs.IsTerminal(pod) && slices.Contains(specs.ClaimsOf(pod), specs.KeyOf(claim)) {
			names = append(names, pod.Name)
		}
	}
	return names
}

// problems says what is wrong with a claim.
func (v claimView) problems(claim *corev1.PersistentVolumeClaim) (problems []string) {
	for _, c := range claim.Status.Conditions {
		problems = append(problems, c.Message)
	}
	users, volume := v.users(claim), v.volume(claim)
	switch {
	case claim.DeletionTimestamp != nil && len(users) > 0:
		outcome := "then its data in " + v.path(claim) + " is deleted, so copy out what you need"
		if claim.Spec.VolumeName != "" {
			outcome = "its volume keeps the data"
		}
		problems = append(problems, fmt.Sprintf("deleted, but still in use by %s. No new pod can use it. It goes with its last pod; %s",
			strings.Join(users, ", "), outcome))
	case claim.Status.Phase != corev1.ClaimPending || isPlainFolder(claim):
	case volume != nil && volume.Spec.ClaimRef != nil && volume.Spec.ClaimRef.Name != claim.Name:
		other := volume.Spec.ClaimRef
		problems = append(problems, fmt.Sprintf("pending: its volume %s belongs to the claim %s/%s. If that claim is gone, "+
			"remove spec.claimRef with 'berth edit pv %[1]s' to hand its data over", volume.Name, other.Namespace, other.Name))
	default:
		problems = append(problems, "pending: the volume that it asks for is not there")
	}
	return problems
}

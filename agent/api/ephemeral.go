package api

import (
	"net/http"

	corev1 "k8s.io/api/core/v1"

	"berth/agent/internal/fieldmanager"
	"berth/store"
)

// writeEphemeralContainers serves a PUT or a PATCH of a whole pod, of which only the ephemeral containers count.
func (s *server) writeEphemeralContainers(c call) error {
	wanted, err := c.wantedObject(fieldmanager.EphemeralContainers)
	if err != nil {
		return err
	}
	admitter := s.admitter()
	admitter.AddsEphemeralContainers = true
	var pod *corev1.Pod
	err = s.transact(c, nil, func(tx *store.Tx) error {
		record, ok := tx.Get(c.key)
		if !ok {
			return c.notFound()
		}
		sent, err := wanted(record.Object)
		if err != nil {
			return err
		}
		pod = record.Object.(*corev1.Pod).DeepCopy()
		pod.UID, pod.ResourceVersion = sent.GetUID(), sent.GetResourceVersion()
		pod.ManagedFields = sent.GetManagedFields()
		pod.Spec.EphemeralContainers = sent.(*corev1.Pod).Spec.EphemeralContainers
		_, err = admitter.Write(tx, pod)
		return err
	})
	return c.respond(http.StatusOK, pod, err)
}

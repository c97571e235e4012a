package api

import (
	"net/http"

	corev1 "k8s.io/api/core/v1"

	"berth/agent/internal/fieldmanager"
	"berth/specs"
	"berth/store"
)

// writeEphemeralContainers serves a PUT or a PATCH of a whole pod, of which only the ephemeral containers count.
func (s *server) writeEphemeralContainers(c call) error {
	wanted, err := c.wantedObject(fieldmanager.EphemeralContainers)
	if err != nil {
		return err
	}
	edited := c.editInTransaction(func(stored specs.Object) (specs.Object, error) {
		sent, err := wanted(stored)
		if err != nil {
			return nil, err
		}
		pod := stored.(*corev1.Pod).DeepCopy()
		pod.UID, pod.ResourceVersion = sent.GetUID(), sent.GetResourceVersion()
		pod.ManagedFields = sent.GetManagedFields()
		pod.Spec.EphemeralContainers = sent.(*corev1.Pod).Spec.EphemeralContainers
		return pod, nil
	})
	admitter := s.admitter()
	admitter.AddsEphemeralContainers = true
	var pod specs.Object
	err = s.transact(c, nil, func(tx *store.Tx) (err error) {
		pod, err = edited(tx)
		if err == nil {
			_, err = admitter.Write(tx, pod)
		}
		return err
	})
	return c.respond(http.StatusOK, pod, err)
}

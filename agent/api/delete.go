package api

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/utils/ptr"

	"berth/agent/internal/admission"
	"berth/rollout"
	"berth/specs"
	"berth/store"
)

// deleteOptions may come in the body or in the query.
func (c call) deleteOptions() (metav1.DeleteOptions, error) {
	defer c.held.endDecoding() // what follows takes little memory, and may wait for containerd
	var options metav1.DeleteOptions
	data, err := c.jsonBody(&metav1.DeleteOptions{})
	if err != nil {
		return options, err
	}
	if query := c.URL.Query(); len(data) == 0 {
		err = metav1.Convert_url_Values_To_v1_DeleteOptions(&query, &options, nil)
	} else {
		err = json.Unmarshal(data, &options)
	}
	if err == nil {
		err = validation.ValidateDeleteOptions(&options).ToAggregate()
	}
	if err != nil {
		return options, apierrors.NewBadRequest(fmt.Sprintf("these are not valid DeleteOptions: %v", err))
	}
	// Kubernetes has another default for Jobs. kubectl and berth always name a policy.
	unset := options.PropagationPolicy == nil && options.OrphanDependents == nil //nolint:staticcheck // as in remove
	if unset && c.key.Kind == specs.Jobs {
		options.PropagationPolicy = new(metav1.DeletePropagationOrphan)
		c.warn("the pods of a deleted Job are kept by default; set propagationPolicy=Background to delete them")
	}
	return options, nil
}

// remove deletes one object. It returns the object if that stays for a while, as a pod does.
func remove(tx *store.Tx, record specs.Record, options metav1.DeleteOptions) (specs.Object, error) {
	if given := options.Preconditions; given != nil {
		uid, version := ptr.Deref(given.UID, ""), ptr.Deref(given.ResourceVersion, "")
		if err := admission.CheckPreconditions(record.Object, string(uid), version); err != nil {
			return nil, err
		}
	}
	if err := rollout.CheckDelete(tx, record.Object); err != nil {
		key := specs.KeyOf(record.Object)
		return nil, apierrors.NewForbidden(key.Kind.GroupResource(), key.Name, err)
	}
	how := rollout.Deletion{
		GraceSeconds: options.GracePeriodSeconds,
		Propagation:  ptr.Deref(options.PropagationPolicy, ""),
	}
	if ptr.Deref(options.OrphanDependents, false) { //nolint:staticcheck // old clients still send it
		how.Propagation = metav1.DeletePropagationOrphan
	}
	rollout.Perform(tx, rollout.Delete(tx, record, how, tx.Now))
	left, _ := tx.Get(specs.KeyOf(record.Object))
	return left.Object, nil
}

func (s *server) delete(c call) error {
	options, err := c.deleteOptions()
	if err != nil {
		return err
	}
	var record specs.Record
	var left specs.Object
	err = s.transact(c, options.DryRun, func(tx *store.Tx) (err error) {
		var ok bool
		record, ok = tx.Get(c.key)
		if !ok {
			return c.notFound()
		}
		left, err = remove(tx, record, options)
		return err
	})
	if err != nil || left != nil {
		return c.respond(http.StatusOK, left, err)
	}
	send(c, http.StatusOK, metav1.Status{
		TypeMeta: coreType("Status"), Status: metav1.StatusSuccess,
		Details: &metav1.StatusDetails{
			Name:  c.key.Name,
			Group: c.key.Kind.Group,
			Kind:  c.key.Kind.Resource,
			UID:   record.Object.GetUID(),
		},
	})
	return nil
}

func (s *server) deleteAll(c call) error {
	f, err := c.filter()
	if err != nil {
		return err
	}
	options, err := c.deleteOptions()
	if err != nil {
		return err
	}
	deleted := []specs.Object{}
	err = s.transact(c, options.DryRun, func(tx *store.Tx) error {
		for _, obj := range f.pick(tx.List(c.key.Kind, c.key.Namespace)) {
			record, _ := tx.Get(specs.KeyOf(obj))
			left, err := remove(tx, record, options)
			if err != nil {
				return err
			}
			deleted = append(deleted, cmp.Or(left, obj))
		}
		return nil
	})
	if err == nil {
		c.sendList("", deleted)
	}
	return err
}

// Package podsync connects the stored pods with their workers. It wakes a worker when its pod or one of the pod's
// inputs has changed, and stores the status that the worker reports.
package podsync

import (
	"cmp"
	"context"

	corev1 "k8s.io/api/core/v1"

	"berth/agent/internal/changefeed"
	"berth/agent/pod"
	"berth/rollout"
	"berth/specs"
	"berth/store"
)

// Workers returns a subscriber that tells a pod's worker of each change to the pod.
func Workers(manager *pod.Manager) changefeed.Subscriber {
	return changefeed.Func(func(ctx context.Context, change store.Change) {
		if change.Key.Kind == specs.Pods {
			manager.Sync(ctx, cmp.Or(change.After, change.Before))
		}
	})
}

// Inputs wakes the workers of the pods that use a ConfigMap, Secret, claim or ServiceAccount that has changed.
type Inputs struct {
	Store   *store.Store
	Manager *pod.Manager
}

// Notify implements changefeed.Subscriber. It looks at each pod once, however many inputs have changed.
func (i Inputs) Notify(_ context.Context, batch changefeed.Batch) {
	byNamespace := map[string][]specs.Key{}
	batch.Each(func(change store.Change) {
		switch key := change.Key; key.Kind {
		case specs.ConfigMaps, specs.Secrets, specs.Claims, specs.ServiceAccounts:
			byNamespace[key.Namespace] = append(byNamespace[key.Namespace], key)
		}
	})
	for namespace, changed := range byNamespace {
		records, _ := i.Store.List(specs.Pods, namespace)
		for _, record := range records {
			p := record.Object.(*corev1.Pod)
			batch.Guard(specs.KeyOf(p), func() {
				if specs.Needs(specs.WithAccountPullSecrets(p, i.Store.Get), changed) {
					i.Manager.Wake(p.UID)
				}
			})
		}
	}
}

// RecordStatus stores what a worker on the named node has reported.
func RecordStatus(tx *store.Tx, report pod.Report, nodeName string) {
	record, ok := tx.Get(report.Key)
	if !ok || record.Object.GetUID() != report.UID {
		return
	}
	stored := record.Object.(*corev1.Pod)
	switch {
	case report.Gone && !rollout.AwaitsCount(tx, record): // or else the worker reports it again after the count
		tx.Remove(report.Key)
	case !specs.IsTerminal(stored): // a terminal phase is final
		updated := *stored
		updated.Spec.NodeName = cmp.Or(updated.Spec.NodeName, nodeName)
		updated.Status = report.Status
		record.Object = &updated
		record.Ready = report.ReadySince
		if specs.IsTerminal(&updated) || specs.IsReady(stored) && !specs.IsReady(&updated) {
			record.Unready = tx.Now.Elapsed
		}
		tx.Put(record)
	}
}

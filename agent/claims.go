package agent

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"

	"berth/rollout"
	"berth/specs"
	"berth/store"
)

const disposalRetry = 10 * time.Second

// disposeOfClaims deletes the folders of the claims that the rules have given up, until ctx ends.
//
// A record goes only after its folder, and only here. So a claim of the same name,
// which gets the same folder, cannot be made while that is being deleted.
func (l *loop) disposeOfClaims(ctx context.Context) {
	for {
		var retry <-chan time.Time
		claims, _ := l.Store.List(specs.Claims, "")
		for _, record := range claims {
			claim := record.Object.(*corev1.PersistentVolumeClaim)
			if !rollout.IsDisposable(claim) {
				continue
			}
			err := l.Volumes.RemoveClaim(claim)
			if err == nil {
				err = l.Store.Update(func(tx *store.Tx) error {
					tx.UseReserve()
					tx.Remove(specs.KeyOf(claim))
					return nil
				})
			}
			if err != nil {
				l.node.Warn(claim, "VolumeFailedDelete", err.Error())
				retry = time.After(disposalRetry)
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-l.claimsChanged:
		case <-retry:
		}
	}
}

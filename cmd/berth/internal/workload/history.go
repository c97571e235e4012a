package workload

import (
	"context"
	"fmt"

	"berth/agent/client"
	"berth/rollout"
	"berth/specs"
)

// History lists the revisions of a workload that has rollouts, the lowest first.
func History(ctx context.Context, agent *client.Client, obj specs.Object) ([]rollout.Release, error) {
	kept, err := agent.List(ctx, client.Query{Kind: rollout.HistoryKind(obj), Namespace: obj.GetNamespace()})
	return rollout.History(obj, kept), err
}

// Release returns one revision of a workload, or for 0 the one before the latest.
func Release(ctx context.Context, agent *client.Client, obj specs.Object, revision int64) (rollout.Release, error) {
	history, err := History(ctx, agent, obj)
	if err != nil {
		return rollout.Release{}, err
	}
	release, err := rollout.FindRelease(history, revision)
	if err != nil {
		err = fmt.Errorf("%w; list the revisions with 'berth rollout history %s -n %s'",
			err, specs.Ref(obj), obj.GetNamespace())
	}
	return release, err
}

// Progress is rollout.Progress. It also checks the revision of a kind whose status does not have the number.
func Progress(ctx context.Context, agent *client.Client, obj specs.Object, revision int64) (string, bool, error) {
	if running, known := rollout.UpdateRevision(obj); known && revision > 0 {
		release, err := Release(ctx, agent, obj, revision)
		if err != nil {
			return "", false, err
		}
		if release.Name != running {
			const format = "desired revision (%d) is different from the running revision (%s)"
			return "", false, fmt.Errorf(format, revision, running)
		}
	}
	return rollout.Progress(obj, revision)
}

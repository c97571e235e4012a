package daemon

import (
	"context"
	"os"

	"berth/agent/containerd"
	"berth/agent/internal/source"
	"berth/specs"
	"berth/store"
)

// SourceOptions are the settings of the manifest source. With the zero value there is none.
type SourceOptions = source.Options

// DefaultManifestInterval is the time between two polls of the manifest source.
const DefaultManifestInterval = source.DefaultInterval

func (o *Options) sourceDir() source.Dir { return source.Dir(o.folders().ManifestSource()) }

func (o *Options) followsManifests() bool { return o.ManifestDir != "" || o.Source.IsSet() }

func (m maintenance) followSource(ctx context.Context) {
	poller := source.Poller{
		Options: m.Source, Dir: m.sourceDir(),
		Registry: containerd.NewArtifacts(containerd.Options{
			DockerConfig: m.DockerConfig, HostsDir: m.HostsDir, PullTimeout: m.PullTimeout,
		}),
		SkipUnsupported: m.SkipUnsupported, DryRun: m.follower().DryRun, SetProblem: m.node.SetProblem,
	}
	poller.Run(ctx)
}

// forgetSource keeps an old version from being shown, or from coming back with the next source.
// After a failure, the next agent tries again.
func (m maintenance) forgetSource() {
	_ = os.Remove(m.sourceDir().VersionFile())
	_ = m.api.Store.Update(func(tx *store.Tx) error {
		tx.SetSetting(specs.ManifestVersionSetting, "")
		return nil
	})
}

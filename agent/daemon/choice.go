package daemon

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"go.uber.org/zap"

	"berth/agent/containerd"
	"berth/agent/layout"
	"berth/specs"
	"berth/store"
)

// choiceInputs is what the choice of a containerd depends on.
type choiceInputs struct {
	given, stored   string
	pods            int
	systemReachable bool
	privateExists   bool // an earlier agent has used one
	underSystemd    bool
}

// choose never moves away from the containerd that has the node's pods: they
// would run on there unseen, and be started a second time in the other.
func (s choiceInputs) choose() (string, error) {
	switch {
	case s.pods > 0 && s.stored != "" && s.given != "" && s.given != s.stored:
		where := "the containerd at " + s.stored
		how := "with --containerd-address " + s.stored
		if s.stored == layout.Private {
			where = "the agent's private containerd"
			how = "without --containerd-address"
		}
		return "", fmt.Errorf("this node has pods in %s, so the agent will not switch to %s; "+
			"start it %s, and delete the workloads first if you mean to switch; "+
			"if that containerd is gone for good, add --switch-containerd",
			where, s.given, how)
	case s.given != "":
		return s.given, nil
	case s.pods > 0 && s.stored != "":
		return s.stored, nil
	case s.stored == "" && s.privateExists: // the store was lost, and the pods may not be
		return layout.Private, nil
	case s.systemReachable || s.underSystemd:
		return containerd.DefaultAddress, nil
	}
	return layout.Private, nil
}

// chooseContainerd returns the address to use, and the choice to remember.
func chooseContainerd(
	objects *store.Store, o Options, private containerd.Private,
) (address, choice string, err error) {
	given := o.ContainerdAddress
	if given != "" {
		given, err = filepath.Abs(given)
		if err != nil {
			return "", "", err
		}
	}
	pods, _ := objects.List(specs.Pods, "")
	if before := o.folders().Elsewhere(objects); before != "" {
		return "", "", fmt.Errorf("this node's pods have their namespaces in %s; "+
			"start the agent with --run-dir %[1]s, or reboot to move them", before)
	}
	if o.Switch {
		pods = nil
	}
	_, statErr := os.Stat(private.StateDir)
	choice, err = choiceInputs{
		given:           given,
		stored:          objects.Setting(layout.ContainerdSetting),
		pods:            len(pods),
		privateExists:   statErr == nil,
		systemReachable: given == "" && containerd.Reachable(containerd.DefaultAddress),
		underSystemd:    os.Getenv("NOTIFY_SOCKET") != "",
	}.choose()
	if choice == layout.Private {
		return private.Address(), choice, containerd.Installed()
	}
	return choice, choice, err
}

// rememberChoice waits until the chosen containerd has answered, so that a mistyped address is not stored.
func rememberChoice(
	ctx context.Context, objects *store.Store, answered <-chan struct{}, choice, runDir string, log *zap.Logger,
) {
	select {
	case <-ctx.Done():
		return
	case <-answered:
	}
	err := objects.Update(func(tx *store.Tx) error {
		tx.SetSetting(layout.ContainerdSetting, choice)
		tx.SetSetting(layout.RunDirSetting, runDir)
		return nil
	})
	if err != nil {
		log.Error("cannot store the choice of containerd", zap.Error(err))
	}
}

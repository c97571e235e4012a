package daemon

import (
	"fmt"
	"os"
	"path/filepath"

	"berth/agent/containerd"
	"berth/specs"
	"berth/store"
)

// containerdSetting is the stored choice of containerd: an address, or privateChoice.
const (
	containerdSetting = "containerd"
	privateChoice     = "private"
)

// situation is what the choice of a containerd depends on.
type situation struct {
	given, stored string
	pods          int
	systemAnswers bool
	privateExists bool // an earlier agent has used one
	underSystemd  bool
}

// choose never moves away from the containerd that has the node's pods: they
// would run on there unseen, and be started a second time in the other.
func (s situation) choose() (string, error) {
	switch {
	case s.pods > 0 && s.stored != "" && s.given != "" && s.given != s.stored:
		where, how := "the containerd at "+s.stored, "with --containerd-address "+s.stored
		if s.stored == privateChoice {
			where, how = "the agent's private containerd", "without --containerd-address"
		}
		return "", fmt.Errorf("this node has pods in %s, so the agent will not switch to %s; start it %s, and delete the workloads first if you mean to switch",
			where, s.given, how)
	case s.given != "":
		return s.given, nil
	case s.pods > 0 && s.stored != "":
		return s.stored, nil
	case s.stored == "" && s.privateExists: // the store was lost, and the pods may not be
		return privateChoice, nil
	case s.systemAnswers || s.underSystemd:
		return containerd.DefaultAddress, nil
	}
	return privateChoice, nil
}

// chooseContainerd returns the address to use, and stores the choice.
func chooseContainerd(objects *store.Store, given string, private containerd.Private) (address string, err error) {
	if given != "" {
		if given, err = filepath.Abs(given); err != nil {
			return "", err
		}
	}
	pods, _ := objects.List(specs.Pods, "")
	_, statErr := os.Stat(private.StateDir)
	choice, err := situation{
		given: given, stored: objects.Setting(containerdSetting), pods: len(pods), privateExists: statErr == nil,
		systemAnswers: given == "" && containerd.Answers(containerd.DefaultAddress), underSystemd: os.Getenv("NOTIFY_SOCKET") != "",
	}.choose()
	if err != nil {
		return "", err
	}
	if address = choice; choice == privateChoice {
		if err := containerd.Installed(); err != nil {
			return "", err
		}
		address = private.Address()
	}
	return address, objects.Update(func(tx *store.Tx) error {
		tx.SetSetting(containerdSetting, choice)
		return nil
	})
}

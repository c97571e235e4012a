package rollout

import "berth/specs"

func daemonSetController() controller { return controller{kind: specs.DaemonSets} }

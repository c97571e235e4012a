package rollout

import "berth/specs"

func jobController() controller { return controller{kind: specs.Jobs} }

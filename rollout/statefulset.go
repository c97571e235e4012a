package rollout

import "berth/specs"

func statefulSetController() controller { return controller{kind: specs.StatefulSets} }

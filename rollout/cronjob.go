package rollout

import "berth/specs"

func cronJobController() controller { return controller{kind: specs.CronJobs} }

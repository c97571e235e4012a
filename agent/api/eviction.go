package api

// refuseEviction is what keeps kubectl drain from deleting every pod. It goes on when it cannot cordon the node, and
// it deletes the pods itself, whatever their budgets, if discovery has no evictions.
func refuseEviction(call) error {
	return forbidden("berth evicts no pods on request, since they have no other node to go to; " +
		"to replace a pod, delete it")
}

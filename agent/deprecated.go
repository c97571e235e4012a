package agent

// Surveyed is the former name of Synced.
//
// Deprecated: use [Agent.Synced].
func (a *Agent) Surveyed() <-chan struct{} { return a.Synced() }

// HostReaddressed is the former name of HostIPChanged.
//
// Deprecated: use [Agent.HostIPChanged].
func (a *Agent) HostReaddressed() { a.HostIPChanged() }

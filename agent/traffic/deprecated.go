package traffic

// Readdress is the former name of HostIPChanged.
//
// Deprecated: use [Router.HostIPChanged].
func (r *Router) Readdress() { r.HostIPChanged() }

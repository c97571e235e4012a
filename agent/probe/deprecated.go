package probe

// ErrUnfit is the former name of ErrCannotProbe.
//
// Deprecated: use [ErrCannotProbe].
var ErrUnfit = ErrCannotProbe

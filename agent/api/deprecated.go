package api

// Verdict is the former name of ExitStatus.
//
// Deprecated: use [ExitStatus].
const Verdict = ExitStatus

package containerd

import (
	"context"

	"go.uber.org/zap"
)

// Answers is the former name of Reachable.
//
// Deprecated: use [Reachable].
func Answers(address string) bool { return Reachable(address) }

// Keep is the former name of Supervise.
//
// Deprecated: use [Private.Supervise].
func (p Private) Keep(ctx context.Context, log *zap.Logger) { p.Supervise(ctx, log) }

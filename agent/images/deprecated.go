package images

import "context"

// Keep is the former name of Run.
//
// Deprecated: use [Collector.Run].
func (c Collector) Keep(ctx context.Context, warn func(reason, message string)) { c.Run(ctx, warn) }

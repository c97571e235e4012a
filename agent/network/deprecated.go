package network

import "context"

// Front is the former name of Frontend.
//
// Deprecated: use [Frontend].
type Front = Frontend

// Keep is the former name of Maintain.
//
// Deprecated: use [Network.Maintain].
func (n *Network) Keep(ctx context.Context, repaired func(what string)) { n.Maintain(ctx, repaired) }

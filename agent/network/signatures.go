package network

import (
	"context"
	"errors"
	"net/netip"
)

var DefaultServices = netip.MustParsePrefix("10.88.0.0/16")

type Options struct{ Pods, Services netip.Prefix }

func OpenWith(o Options) (*Network, error)                                     { return Setup(o.Pods) }
func (n *Network) Replace(map[string]Forward) error                            { return errors.ErrUnsupported }
func (n *Network) Update(map[string]*Forward) error                            { return errors.ErrUnsupported }
func (n *Network) Keep(ctx context.Context, _ func(what string))               { <-ctx.Done() }
func (n *Network) Holder(Protocol, netip.Addr, uint16) (who string, held bool) { return "", false }
func (n *Network) Problems() []string                                          { return nil }

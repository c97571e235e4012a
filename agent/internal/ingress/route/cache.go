package route

import (
	"maps"
	"reflect"
	"slices"

	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"berth/specs"
)

// cache has what was made of each route. Stored objects never change, so a pointer stands for an object's contents.
type cache struct {
	options Options
	// shared has the Gateways and the ReferenceGrants, which any HTTPRoute may depend on.
	shared []specs.Record
	routes map[specs.Object]*compiledObject
}

func newCache(view View, options Options) cache {
	shared := slices.Concat(view.List(specs.Gateways, ""), view.List(specs.ReferenceGrants, ""))
	return cache{options, shared, map[specs.Object]*compiledObject{}}
}

// holdsFor reports whether its routes were compiled with the options and the shared objects of a later cache.
func (c cache) holdsFor(later cache) bool {
	return reflect.DeepEqual(c.options, later.options) && slices.EqualFunc(c.shared, later.shared, sameButForStatus)
}

// sameButForStatus overlooks a Gateway's status, which changes with each route that is added.
func sameButForStatus(a, b specs.Record) bool {
	x, isGateway := a.Object.(*gatewayv1.Gateway)
	y, bothAre := b.Object.(*gatewayv1.Gateway)
	if !isGateway || !bothAre || x == y {
		return a.Object == b.Object
	}
	isSame := specs.KeyOf(x) == specs.KeyOf(y)
	return isSame && maps.Equal(x.Annotations, y.Annotations) && reflect.DeepEqual(x.Spec, y.Spec)
}

// find returns nil if the route is new, or if it or anything that it refers to has changed.
func (c cache) find(view View, route specs.Object) *compiledObject {
	found := c.routes[route]
	if found == nil {
		return nil
	}
	for key, read := range found.read {
		if now, _ := view.Get(key); now.Object != read {
			return nil
		}
	}
	return found
}

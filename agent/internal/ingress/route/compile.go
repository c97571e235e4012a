package route

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"berth/specs"
)

// View is the node's objects at one moment. Lists come oldest first.
type View interface {
	Get(specs.Key) (specs.Record, bool)
	List(kind *specs.Kind, namespace string) []specs.Record
}

// Options are the agent's settings that bear on routes.
type Options struct {
	// Classes, unless it is empty, has the only classes that are served. An Ingress with no class, or with the
	// built-in one, is always served.
	Classes []string
	// HTTPPort and HTTPSPort are as in Table.
	HTTPPort, HTTPSPort int
}

func (o Options) serves(class string) bool {
	return class == "" || class == specs.BuiltInClass || len(o.Classes) == 0 || slices.Contains(o.Classes, class)
}

// Compiled is what follows from the node's routes.
type Compiled struct {
	Table Table
	// HasRoutes says that there is something to serve.
	HasRoutes bool
	// Problems say why routes do not work as they are written. Each begins with specs.ProblemPrefix.
	Problems []string

	read    map[specs.Key]bool
	objects []storedObject
	// attached counts the routes of each listener.
	attached map[listenerKey]int32
}

// storedObject is a route or a Gateway, with what was made of it.
type storedObject struct {
	record specs.Record
	*compiledObject
}

// compiledObject is what follows from one route or Gateway.
type compiledObject struct {
	isServed     bool // a route that makes Compiled.HasRoutes true
	rules        []*rankedRule
	certificates []Certificate
	problems     []string
	listeners    sets.Set[listenerKey] // to which it is attached
	// read has the objects that it refers to, and nil for those that are missing.
	read      map[specs.Key]specs.Object
	setStatus func(copied specs.Object, all *Compiled, addresses []netip.Addr, now metav1.Time)
	// rightAt has the addresses for which its status has been found right, or is nil.
	rightAt *[]netip.Addr
}

// DependsOn reports whether a change to an object may change the result.
func (c *Compiled) DependsOn(key specs.Key) bool { return key.Kind.IsRouting() || c.read[key] }

// StatusUpdates returns the records whose status must change, if the ingress answers at the given addresses.
// It must be called from the goroutine that calls Compile.
func (c *Compiled) StatusUpdates(addresses []netip.Addr, now metav1.Time) (changed []specs.Record) {
	for _, o := range c.objects {
		if o.rightAt != nil && slices.Equal(*o.rightAt, addresses) {
			continue
		}
		next := o.record
		next.Object = specs.Copy(o.record.Object)
		o.setStatus(next.Object, c, addresses, now)
		if specs.Equal(next.Object, o.record.Object) {
			o.rightAt = &addresses
		} else {
			changed = append(changed, next)
		}
	}
	return changed
}

// Compiler makes tables. It compiles a route again only if something has changed for it. The zero value is ready.
type Compiler struct{ cache cache }

// Compile makes the table. What is wrong with one object changes no other object's rules.
func (c *Compiler) Compile(view View, options Options) Compiled {
	earlier, next := c.cache, newCache(view, options)
	if !earlier.holdsFor(next) {
		earlier = cache{}
	}
	// The order of age decides whose certificate a host gets. HTTPRoutes come after their Gateways.
	records := slices.Concat(view.List(specs.Ingresses, ""), view.List(specs.Gateways, ""))
	slices.SortFunc(records, func(a, b specs.Record) int { return cmp.Compare(a.Sequence, b.Sequence) })
	records = append(records, view.List(specs.HTTPRoutes, "")...)

	gateways := map[specs.Key]*gateway{}
	objects := make([]storedObject, len(records))
	for i, record := range records {
		compiled := earlier.find(view, record.Object)
		if compiled == nil {
			compiled = compileObject(record, view, options, gateways)
		}
		if _, isGateway := record.Object.(*gatewayv1.Gateway); !isGateway {
			next.routes[record.Object] = compiled
		}
		objects[i] = storedObject{record, compiled}
	}
	c.cache = next
	return combine(objects, options)
}

func combine(objects []storedObject, options Options) Compiled {
	c := Compiled{objects: objects, read: make(map[specs.Key]bool, len(objects)), attached: map[listenerKey]int32{}}
	c.Table.HTTPPort, c.Table.HTTPSPort = options.HTTPPort, options.HTTPSPort
	var rules []*rankedRule
	for _, o := range objects {
		c.HasRoutes = c.HasRoutes || o.isServed
		c.Table.Certificates = append(c.Table.Certificates, o.certificates...)
		c.Problems = append(c.Problems, o.problems...)
		rules = append(rules, o.rules...)
		for key := range o.read {
			c.read[key] = true
		}
		for key := range o.listeners {
			c.attached[key]++
		}
	}
	var conflicts []string
	c.Table.Rules, conflicts = orderRules(rules)
	c.Problems = withoutRepeats(append(c.Problems, conflicts...))
	return c
}

func withoutRepeats(lines []string) []string {
	seen := sets.New[string]()
	return slices.DeleteFunc(lines, func(line string) bool {
		defer seen.Insert(line)
		return seen.Has(line)
	})
}

// compiler compiles one object.
type compiler struct {
	*compiledObject
	view     View
	options  Options
	gateways map[specs.Key]*gateway
}

// compileObject adds a Gateway to the gateways, in which an HTTPRoute looks for its parents.
func compileObject(record specs.Record, view View, options Options, gateways map[specs.Key]*gateway) *compiledObject {
	result := &compiledObject{read: map[specs.Key]specs.Object{}, listeners: sets.New[listenerKey]()}
	c := compiler{result, view, options, gateways}
	switch specs.KindOf(record.Object) {
	case specs.Ingresses:
		c.ingress(record)
	case specs.Gateways:
		c.gateway(record)
	default:
		c.httpRoute(record)
	}
	return result
}

// get returns an object that a route refers to, or nil.
func (c *compiler) get(key specs.Key) specs.Object {
	record, _ := c.view.Get(key)
	c.read[key] = record.Object
	return record.Object
}

func (c *compiler) addRules(rules []rankedRule) {
	for _, r := range rules {
		r.Match.AnyDepth = r.Match.AnyDepth && strings.HasPrefix(r.Match.Host, "*")
		r.matchKey = string(marshal(r.Match))
		c.rules = append(c.rules, &r)
	}
}

func (c *compiler) report(obj specs.Object, problem string) {
	c.problems = append(c.problems, problemOf(obj, problem))
}

func problemOf(obj specs.Object, problem string) string {
	return specs.ProblemPrefix(obj) + specs.Printable(problem)
}

func sourceOf(obj specs.Object) Source {
	return Source{specs.KindOf(obj).Kind, obj.GetNamespace(), obj.GetName()}
}

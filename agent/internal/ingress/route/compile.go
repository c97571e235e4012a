package route

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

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

	read     map[specs.Key]bool
	statuses []status
}

// status gives a copy of a stored object its status.
type status struct {
	record specs.Record
	set    func(copied specs.Object, addresses []netip.Addr, now metav1.Time)
}

// DependsOn reports whether a change to an object may change the result.
func (c Compiled) DependsOn(key specs.Key) bool { return key.Kind.IsRouting() || c.read[key] }

// StatusUpdates returns the records whose status must change, if the ingress answers at the given addresses.
func (c Compiled) StatusUpdates(addresses []netip.Addr, now metav1.Time) (changed []specs.Record) {
	for _, s := range c.statuses {
		next := s.record
		next.Object = specs.Copy(s.record.Object)
		s.set(next.Object, addresses, now)
		if !specs.Equal(next.Object, s.record.Object) {
			changed = append(changed, next)
		}
	}
	return changed
}

type compiler struct {
	Compiled
	view     View
	options  Options
	rules    []rankedRule
	gateways map[specs.Key]*gateway
	reported map[string]bool
}

// Compile makes the table. What is wrong with one object changes no other object's rules.
func Compile(view View, options Options) Compiled {
	c := compiler{view: view, options: options, gateways: map[specs.Key]*gateway{}, reported: map[string]bool{}}
	c.read = map[specs.Key]bool{}
	c.Table.HTTPPort, c.Table.HTTPSPort = options.HTTPPort, options.HTTPSPort
	// The order of age decides whose certificate a host gets.
	withTLS := slices.Concat(view.List(specs.Ingresses, ""), view.List(specs.Gateways, ""))
	slices.SortFunc(withTLS, func(a, b specs.Record) int { return cmp.Compare(a.Sequence, b.Sequence) })
	for _, record := range withTLS {
		if specs.KindOf(record.Object) == specs.Ingresses {
			c.ingress(record)
		} else {
			c.gateway(record)
		}
	}
	for _, record := range view.List(specs.HTTPRoutes, "") {
		c.httpRoute(record)
	}
	c.orderRules()
	return c.Compiled
}

// get returns an object that a route refers to, or nil.
func (c *compiler) get(key specs.Key) specs.Object {
	c.read[key] = true
	record, _ := c.view.Get(key)
	return record.Object
}

func sourceOf(obj specs.Object) Source {
	return Source{specs.KindOf(obj).Kind, obj.GetNamespace(), obj.GetName()}
}

func (c *compiler) report(obj specs.Object, problem string) {
	line := specs.ProblemPrefix(obj) + specs.Printable(problem)
	if !c.reported[line] {
		c.reported[line] = true
		c.Problems = append(c.Problems, line)
	}
}

// rankedRule is a rule with what its precedence depends on.
type rankedRule struct {
	Rule
	owner specs.Record
	// pathLength is that of the path as it was written, but for a prefix's final slash.
	pathLength int
	// preferred wins over a rule that is as specific, whatever their ages.
	preferred bool
	// isSpare says that it is no problem if another rule has the same match.
	isSpare bool
}

// compare puts the more specific rule first, and else that of the older object.
func (r *rankedRule) compare(other *rankedRule) int {
	a, b := &r.Match, &other.Match
	return cmp.Or(
		trueFirst(a.PathType == Exact, b.PathType == Exact),
		cmp.Compare(other.pathLength, r.pathLength),
		trueFirst(a.Method != "", b.Method != ""),
		cmp.Compare(len(b.Headers), len(a.Headers)),
		cmp.Compare(len(b.Query), len(a.Query)),
		trueFirst(r.preferred, other.preferred),
		cmp.Compare(r.owner.Sequence, other.owner.Sequence),
	)
}

func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	default:
		return 1
	}
}

// orderRules fills the table. Of the rules that have the same match it keeps one, and reports the others.
func (c *compiler) orderRules() {
	slices.SortStableFunc(c.rules, func(a, b rankedRule) int { return a.compare(&b) })
	var kept []rankedRule
	places := map[string]int{}
	for _, r := range c.rules {
		r.Match.AnyDepth = r.Match.AnyDepth && strings.HasPrefix(r.Match.Host, "*")
		match := string(marshal(r.Match))
		place, isTaken := places[match]
		if !isTaken {
			places[match] = len(kept)
			kept = append(kept, r)
			continue
		}
		winner, loser := kept[place], r
		if r.protects(&winner) {
			winner, loser = r, winner
		}
		kept[place] = winner
		if winner.Source != loser.Source && !loser.isSpare {
			c.report(loser.owner.Object, fmt.Sprintf("%s gets no requests: the %s %s/%s has the same one",
				r.Match.describe(), winner.Source.Kind, winner.Source.Namespace, winner.Source.Name))
		}
	}
	for _, r := range kept {
		c.Table.Rules = append(c.Table.Rules, r.Rule)
	}
}

// protects reports whether a rule replaces an older one that has the same match, so that its access rules hold.
// Another namespace could take a host away by that.
func (r *rankedRule) protects(older *rankedRule) bool {
	return r.isGuarded() && !older.isGuarded() && !r.isSpare && r.Source.Namespace == older.Source.Namespace
}

func (m Match) describe() string {
	if m.Fallback {
		return "its default backend"
	}
	return "its rule for " + cmp.Or(m.Host, "*") + cmp.Or(m.Path, "/")
}

// maxObjectBytes bounds one object's part of the table. Its settings are repeated for each of its hosts and paths.
const maxObjectBytes = 4 << 20

var errTooLarge = fmt.Errorf("its settings, repeated for each of its hosts and paths, come to over %d MiB",
	maxObjectBytes>>20)

// budget counts the size of an object's rules.
type budget int

func (b *budget) spend(r Rule) error {
	*b += budget(len(marshal(r)))
	if *b > maxObjectBytes {
		return errTooLarge
	}
	return nil
}

func marshal[T Rule | Match](value T) []byte {
	data, _ := json.Marshal(value) // plain data cannot fail
	return data
}

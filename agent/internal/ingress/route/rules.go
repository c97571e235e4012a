package route

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"berth/specs"
)

// rankedRule is a rule with what its precedence depends on.
type rankedRule struct {
	Rule
	owner specs.Record
	// matchKey is the same for rules that have the same match.
	matchKey string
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

// orderRules sorts the rules by host, and those of a host by precedence. Of the rules that have the same match it keeps
// one, and reports the others.
func orderRules(rules []*rankedRule) (ordered []Rule, conflicts []string) {
	slices.SortStableFunc(rules, func(a, b *rankedRule) int {
		if a.Match.Host != b.Match.Host {
			return strings.Compare(a.Match.Host, b.Match.Host)
		}
		return a.compare(b)
	})
	var kept []*rankedRule
	places := make(map[string]int, len(rules))
	for _, r := range rules {
		place, isTaken := places[r.matchKey]
		if !isTaken {
			places[r.matchKey] = len(kept)
			kept = append(kept, r)
			continue
		}
		winner, loser := kept[place], r
		if r.protects(winner) {
			winner, loser = r, winner
		}
		kept[place] = winner
		if winner.Source != loser.Source && !loser.isSpare {
			conflict := fmt.Sprintf("%s gets no requests: the %s %s/%s has the same one",
				r.Match.describe(), winner.Source.Kind, winner.Source.Namespace, winner.Source.Name)
			conflicts = append(conflicts, problemOf(loser.owner.Object, conflict))
		}
	}
	ordered = slices.Grow(ordered, len(kept))
	for _, r := range kept {
		ordered = append(ordered, r.Rule)
	}
	return ordered, conflicts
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

// Package intervals has sets of numbers that are written as a Job's indexes are: "0,1,3-5".
package intervals

import (
	"fmt"
	"iter"
	"slices"
	"sort"
	"strconv"
	"strings"
)

// Interval is the numbers from First to Last, both included. Neither is negative.
type Interval struct{ First, Last int64 }

// Set is ascending intervals that neither touch nor overlap. Its methods leave it unchanged.
type Set []Interval

// Parse reads numbers and ranges in ascending order, separated by commas. The empty text is the empty set.
func Parse(text string) (Set, error) {
	if text == "" {
		return nil, nil
	}
	var set Set
	for item := range strings.SplitSeq(text, ",") {
		next, err := parseInterval(item)
		if err != nil {
			return nil, err
		}
		if len(set) > 0 && next.First <= set[len(set)-1].Last {
			return nil, fmt.Errorf("%q is not above the numbers before it", item)
		}
		set = set.extend(next)
	}
	return set, nil
}

func parseInterval(item string) (Interval, error) {
	from, to, isRange := strings.Cut(item, "-")
	if !isRange {
		to = from
	}
	first, firstErr := strconv.ParseUint(from, 10, 62)
	last, lastErr := strconv.ParseUint(to, 10, 62)
	if firstErr != nil || lastErr != nil || isRange && first >= last {
		return Interval{}, fmt.Errorf("%q is neither a number nor an ascending range such as 3-5", item)
	}
	return Interval{int64(first), int64(last)}, nil
}

// extend adds, in place, an interval that begins no earlier than any other.
func (s Set) extend(next Interval) Set {
	last := len(s) - 1
	if last < 0 || next.First > s[last].Last+1 {
		return append(s, next)
	}
	s[last].Last = max(s[last].Last, next.Last)
	return s
}

// String writes three or more numbers in a row as a range.
func (s Set) String() string {
	items := make([]string, len(s))
	for i, in := range s {
		switch in.Last - in.First {
		case 0:
			items[i] = strconv.FormatInt(in.First, 10)
		case 1:
			items[i] = fmt.Sprintf("%d,%d", in.First, in.Last)
		default:
			items[i] = fmt.Sprintf("%d-%d", in.First, in.Last)
		}
	}
	return strings.Join(items, ",")
}

// Floor returns the last interval that begins at or before n.
func (s Set) Floor(n int64) (Interval, bool) {
	after := sort.Search(len(s), func(i int) bool { return s[i].First > n })
	if after == 0 {
		return Interval{}, false
	}
	return s[after-1], true
}

// Has reports whether n is in the set.
func (s Set) Has(n int64) bool {
	in, ok := s.Floor(n)
	return ok && n <= in.Last
}

// Len is how many numbers the set has.
func (s Set) Len() (n int64) {
	for _, in := range s {
		n += in.Last - in.First + 1
	}
	return n
}

// With returns the union of the set and some intervals, which may be in any order.
func (s Set) With(more ...Interval) (union Set) {
	all := slices.Concat(s, Set(more))
	sort.Slice(all, func(i, j int) bool { return all[i].First < all[j].First })
	for _, in := range all {
		union = union.extend(in)
	}
	return union
}

// Intersect returns the numbers that are in both sets.
func (s Set) Intersect(other Set) (both Set) {
	for len(s) > 0 && len(other) > 0 {
		common := Interval{max(s[0].First, other[0].First), min(s[0].Last, other[0].Last)}
		if common.First <= common.Last {
			both = append(both, common)
		}
		if s[0].Last < other[0].Last {
			s = s[1:]
		} else {
			other = other[1:]
		}
	}
	return both
}

// Below returns the numbers that are less than limit.
func (s Set) Below(limit int64) Set { return s.Intersect(Set{{0, limit - 1}}) }

// Missing yields the numbers from 0 up to but excluding limit that the set lacks, lowest first.
func (s Set) Missing(limit int64) iter.Seq[int64] {
	return func(yield func(int64) bool) {
		for n := int64(0); n < limit; n++ {
			if in, ok := s.Floor(n); ok && n <= in.Last {
				n = in.Last
			} else if !yield(n) {
				return
			}
		}
	}
}

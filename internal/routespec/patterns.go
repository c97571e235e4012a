package routespec

import (
	"fmt"
	"regexp/syntax"
	"strings"

	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/utils/ptr"
)

// maxInstructions bounds a pattern's compiled size, and so its time for each byte of a request.
const maxInstructions = 1000

// Pattern returns the regular expression that a path of an Ingress stands for, or "" if it is a plain path.
// As in nginx, it ignores case and is anchored at the start.
func (s Settings) Pattern(path networkingv1.HTTPIngressPath) (string, error) {
	hasOperator := strings.ContainsAny(path.Path, `\+*?()|[]{}^$`)
	pathType := ptr.Deref(path.PathType, networkingv1.PathTypePrefix)
	switch {
	case !s.UseRegex && s.RewriteTarget == "":
		return "", nil
	case !hasOperator && pathType != networkingv1.PathTypeImplementationSpecific:
		return "", nil
	case pathType == networkingv1.PathTypeExact:
		return wrap(`(?is)^(?:%s)$`, path.Path)
	default:
		return wrap(`(?is)^(?:%s)`, path.Path)
	}
}

// WholePattern returns a regular expression that must match a whole text, as those of an HTTPRoute do.
func WholePattern(pattern string) (string, error) { return wrap(`(?s)^(?:%s)$`, pattern) }

func wrap(format, pattern string) (string, error) {
	const notRE2 = "must be a regular expression in RE2's syntax, which has no lookahead or backreference: %w"
	if _, err := syntax.Parse(pattern, syntax.Perl); err != nil { // "a)|(b" is valid only once it is wrapped
		return "", fmt.Errorf(notRE2, err)
	}
	wrapped := fmt.Sprintf(format, pattern)
	parsed, err := syntax.Parse(wrapped, syntax.Perl)
	if err != nil {
		return "", fmt.Errorf(notRE2, err)
	}
	if size(parsed) > maxInstructions {
		return "", fmt.Errorf("this regular expression is too large: it expands to over %d steps", maxInstructions)
	}
	return wrapped, nil
}

// size is about the number of instructions in a pattern. The parser limits nested repeats, so it cannot overflow.
func size(pattern *syntax.Regexp) int {
	total := 0
	for _, part := range pattern.Sub {
		total += size(part)
	}
	switch pattern.Op {
	case syntax.OpLiteral:
		return len(pattern.Rune)
	case syntax.OpRepeat:
		return total * max(pattern.Min, pattern.Max, 1)
	default:
		return total + 1
	}
}

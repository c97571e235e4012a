package specs

import (
	"regexp"
	"sync"
)

// lazyRegexp compiles a pattern at its first use. Every process of berth's loads this package, and most use few.
func lazyRegexp(pattern string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })
}

package proxy

import (
	"reflect"
	"slices"
)

// PatchFrom returns a state that has only the backends which differ from those of an earlier one. It reports
// whether that is the whole difference, as it is when pods come and go.
func (s State) PatchFrom(earlier State) (patch State, ok bool) {
	sameKey := func(a, b Backend) bool { return a.Backend == b.Backend }
	if !slices.EqualFunc(s.Backends, earlier.Backends, sameKey) {
		return State{}, false
	}
	for i, backend := range s.Backends {
		old := earlier.Backends[i]
		if backend.Replacing != old.Replacing || !slices.Equal(backend.Endpoints, old.Endpoints) {
			patch.Backends = append(patch.Backends, backend)
		}
	}
	earlier.Backends = s.Backends
	return patch, reflect.DeepEqual(s, earlier)
}

// Patched undoes PatchFrom. It leaves s unchanged.
func (s State) Patched(patch State) State {
	s.Backends = slices.Clone(s.Backends)
	for _, changed := range patch.Backends {
		i := slices.IndexFunc(s.Backends, func(b Backend) bool { return b.Backend == changed.Backend })
		if i >= 0 {
			s.Backends[i] = changed
		}
	}
	return s
}

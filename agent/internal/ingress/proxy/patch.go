package proxy

import (
	"reflect"
	"slices"
)

// Unchanged says what a patch leaves out of each list of the state.
type Unchanged struct {
	Rules             ends `json:"rules,omitzero"`
	TableCertificates ends `json:"tableCertificates,omitzero"`
	Backends          ends `json:"backends,omitzero"`
	Certificates      ends `json:"certificates,omitzero"`
}

// ends are the lengths of the prefix and the suffix that two lists have in common.
type ends struct {
	Prefix int `json:"prefix,omitempty"`
	Suffix int `json:"suffix,omitempty"`
}

// PatchFrom returns s without the ends of its lists that an earlier state has too. The lists are in order of host,
// or of age, so little is left after a change of one pod or one route.
func (s State) PatchFrom(earlier State) State {
	u := &s.Unchanged
	s.Table.Rules, u.Rules = trim(s.Table.Rules, earlier.Table.Rules)
	s.Table.Certificates, u.TableCertificates = trim(s.Table.Certificates, earlier.Table.Certificates)
	s.Backends, u.Backends = trim(s.Backends, earlier.Backends)
	s.Certificates, u.Certificates = trim(s.Certificates, earlier.Certificates)
	return s
}

// Patched undoes PatchFrom, and leaves s as it is. Applying the same patch again changes nothing.
func (s State) Patched(patch State) State {
	u := patch.Unchanged
	patch.Unchanged = Unchanged{}
	patch.Table.Rules = splice(s.Table.Rules, patch.Table.Rules, u.Rules)
	patch.Table.Certificates = splice(s.Table.Certificates, patch.Table.Certificates, u.TableCertificates)
	patch.Backends = splice(s.Backends, patch.Backends, u.Backends)
	patch.Certificates = splice(s.Certificates, patch.Certificates, u.Certificates)
	return patch
}

func trim[T any](list, earlier []T) (middle []T, same ends) {
	if len(list) == len(earlier) && len(list) > 0 && &list[0] == &earlier[0] {
		return nil, ends{Prefix: len(list)}
	}
	equal := func(i, j int) bool { return reflect.DeepEqual(&list[i], &earlier[j]) }
	shorter := min(len(list), len(earlier))
	for same.Prefix < shorter && equal(same.Prefix, same.Prefix) {
		same.Prefix++
	}
	for same.Prefix+same.Suffix < shorter && equal(len(list)-1-same.Suffix, len(earlier)-1-same.Suffix) {
		same.Suffix++
	}
	return list[same.Prefix : len(list)-same.Suffix], same
}

func splice[T any](earlier, middle []T, same ends) []T {
	if len(middle) == 0 && same.Prefix+same.Suffix == len(earlier) {
		return earlier
	}
	return slices.Concat(earlier[:same.Prefix], middle, earlier[len(earlier)-same.Suffix:])
}

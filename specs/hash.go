package specs

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// TemplateHash names a pod template in ten characters. collisions is the number
// of times that the name turned out to be taken.
//
// The result must never change, or an upgrade would roll every workload. So it
// depends on nothing but the sorted paths and values of the fields that are set.
// Fields that a library adds or reorders do not affect it.
func TemplateHash(template *corev1.PodTemplateSpec, collisions int32) string {
	lines := flatten(nil, "", reflect.ValueOf(*template))
	slices.Sort(lines)
	return Digest(fmt.Sprintf("%s\n%d", strings.Join(lines, "\n"), collisions), hashLength)
}

const hashLength = 10

// Digest hashes a text into at most 13 characters that can be part of a name.
func Digest(text string, length int) string {
	const alphabet = "bcdfghjklmnpqrstvwxz2456789" // no vowels, so no words
	sum := sha256.Sum256([]byte(text))
	hash := make([]byte, length)
	n := binary.BigEndian.Uint64(sum[:])
	for i := range hash {
		hash[i] = alphabet[n%uint64(len(alphabet))]
		n /= uint64(len(alphabet))
	}
	return string(hash)
}

func flatten(lines []string, path string, v reflect.Value) []string {
	switch {
	case v.Kind() == reflect.Pointer:
		return flatten(lines, path, v.Elem())
	case v.Kind() == reflect.String:
		return append(lines, fmt.Sprintf("%s=%x", path, v.String()))
	case isScalar(v.Type()):
		text, _ := json.Marshal(v.Interface()) // numbers, booleans and quantities cannot fail
		return append(lines, fmt.Sprintf("%s=%s", path, text))
	case isUnset(v): // present but empty, as in "emptyDir: {}"
		return append(lines, path)
	case v.Kind() == reflect.Slice:
		for i := range v.Len() {
			lines = flatten(lines, fmt.Sprintf("%s[%d]", path, i), v.Index(i))
		}
	case v.Kind() == reflect.Map:
		for key, value := range v.Seq2() {
			lines = flatten(lines, fmt.Sprintf("%s[%x]", path, key.String()), value)
		}
	default:
		for name, value := range jsonFields(v) {
			if !isUnset(value) {
				lines = flatten(lines, path+"."+name, value)
			}
		}
	}
	return lines
}

package specs

import (
	"reflect"
	"strings"
	"time"
)

// mapOverhead is what Go allocates for the smallest map.
const mapOverhead = 320

// Size estimates the bytes that an object, or a part of one, takes in memory. Text counts as long as it is in JSON,
// so the estimate also serves for what a commit or an answer takes. A nil pointer takes none.
func Size[T any](value T) int { return referencedSize(reflect.ValueOf(value)) }

// referencedSize is the size of all that v refers to, without v itself.
func referencedSize(v reflect.Value) (size int) {
	switch v.Kind() {
	case reflect.String:
		return quotedLength(v.String())
	case reflect.Pointer, reflect.Interface:
		if v.IsNil() || v.Type() == reflect.TypeFor[*time.Location]() { // times share their Location
			return 0
		}
		return int(v.Elem().Type().Size()) + referencedSize(v.Elem())
	case reflect.Struct:
		for i := range v.NumField() {
			size += referencedSize(v.Field(i))
		}
	case reflect.Slice:
		if v.Type().Elem().Kind() == reflect.Uint8 {
			return v.Len() * 4 / 3 // base64
		}
		size = v.Len() * int(v.Type().Elem().Size())
		for i := range v.Len() {
			size += referencedSize(v.Index(i))
		}
	case reflect.Map:
		if v.Len() == 0 {
			return 0
		}
		size = mapOverhead + v.Len()*int(v.Type().Key().Size()+v.Type().Elem().Size())
		for key, value := range v.Seq2() {
			size += referencedSize(key) + referencedSize(value)
		}
	}
	return size
}

// escapeLengths says how many bytes encoding/json adds to escape each byte.
var escapeLengths = func() (added [256]uint8) {
	for b := range added[:0x80] {
		added[b] = uint8(len(quote(string(rune(b)))) - len(`"x"`))
	}
	return added
}()

// quotedLength is the length of a string in JSON, without the quotes around it.
func quotedLength(text string) int {
	length := len(text) + 3*(strings.Count(text, "\u2028")+strings.Count(text, "\u2029"))
	for i := range len(text) {
		length += int(escapeLengths[text[i]])
	}
	return length
}

package specs

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
)

// measureJSON measures JSON text without allocating. It does not check the syntax.
func measureJSON(text []byte) documentSize {
	e := documentSize{bytes: len(text)}
	depth := 0
	inString := false
	valueIsDue := true
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case inString && c == '\\':
			i++
		case inString:
			inString = c != '"'
		case c == ',' || c == ':':
			valueIsDue = true
		case c == ']' || c == '}':
			depth--
		case c > ' ' && (valueIsDue || c == '"' || c == '[' || c == '{'):
			e.values++
			inString = c == '"'
			valueIsDue = c == '[' || c == '{'
			if valueIsDue {
				depth++
				e.depth = max(e.depth, depth)
			}
		}
	}
	return e
}

// splitJSON splits concatenated JSON values, without copying them. It reports false if text is not JSON. It stops after
// one value more than an apply may have.
func splitJSON(text []byte) (values []json.RawMessage, ok bool) {
	if json.Valid(text) { // a decoder would copy it
		return []json.RawMessage{bytes.TrimSpace(text)}, true
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	for len(values) <= MaxApplyObjects {
		start := decoder.InputOffset()
		if err := decoder.Decode(&discard{}); err != nil {
			return values, errors.Is(err, io.EOF)
		}
		values = append(values, bytes.TrimSpace(text[start:decoder.InputOffset()]))
	}
	return values, true
}

// discard decodes any JSON value and keeps nothing.
type discard struct{}

func (*discard) UnmarshalJSON([]byte) error { return nil }

// repeatedMember is a key that a JSON object gives twice, at two offsets.
type repeatedMember struct {
	key          string
	first, again int64
}

// findRepeatedMember is repeatedKey for the next value of valid JSON. text is all of the decoder's input.
func findRepeatedMember(decoder *json.Decoder, text []byte) *repeatedMember {
	token, _ := decoder.Token()
	if token != json.Delim('{') && token != json.Delim('[') {
		return nil
	}
	type span struct{ start, end int64 }
	valueAt := func(s span) []byte { return bytes.TrimLeft(text[s.start:s.end], ": \t\r\n") }
	seen := map[string]span{}
	for decoder.More() {
		var name json.Token
		if token == json.Delim('{') {
			name, _ = decoder.Token()
		}
		start := decoder.InputOffset()
		if repeated := findRepeatedMember(decoder, text); repeated != nil {
			return repeated
		}
		key, isMember := name.(string)
		if !isMember {
			continue
		}
		value := span{start, decoder.InputOffset()}
		if earlier, ok := seen[key]; ok && !bytes.Equal(valueAt(earlier), valueAt(value)) {
			return &repeatedMember{key, earlier.start, start}
		}
		seen[key] = value
	}
	_, _ = decoder.Token() // the closing bracket
	return nil
}

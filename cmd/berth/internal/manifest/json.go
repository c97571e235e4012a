package manifest

import (
	"bytes"
	"encoding/json"
	"fmt"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"sigs.k8s.io/yaml"

	"berth/specs"
)

// ToJSON converts one document of YAML or JSON, as an editor saves it. An empty one gives null.
func ToJSON(text []byte) ([]byte, error) {
	if len(text) > specs.MaxStoredBytes {
		return nil, fmt.Errorf("it has more than %d MiB", specs.MaxStoredBytes>>20)
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), text)
	if err != nil {
		return nil, err
	}
	if json.Valid(text) { // it may have characters that YAML forbids
		return bytes.TrimSpace(text), nil
	}
	return yaml.YAMLToJSONStrict(text)
}

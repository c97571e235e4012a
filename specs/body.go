package specs

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// YAMLToJSON converts the one YAML or JSON document in a request's body, within the limits on a manifest.
func YAMLToJSON(body []byte) (json.RawMessage, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), body)
	if err != nil {
		return nil, err
	}
	var all []json.RawMessage
	for section := range sections(text) {
		documents, problem := section.documents()
		if problem != nil {
			return nil, problemError(problem)
		}
		all = append(all, documents...)
		if len(all) > 1 {
			return nil, errors.New("it has more than one document")
		}
	}
	if len(all) == 0 {
		return nil, errors.New("it has no document")
	}
	return all[0], CheckJSON(all[0])
}

func problemError(problem *Problem) error {
	if limit, ok := strings.CutPrefix(problem.Message, ErrTooLarge.Error()); ok {
		return fmt.Errorf("%w%s", ErrTooLarge, limit)
	}
	return fmt.Errorf("line %d: %s", problem.Line, problem.Message)
}

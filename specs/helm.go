package specs

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	kjson "sigs.k8s.io/json"
)

// helmHook lists the events at which Helm creates an object, such as "pre-install". It is empty for an ordinary one.
type helmHook []string

func helmHookOf(manifest json.RawMessage) (hook helmHook) {
	var head struct {
		Metadata struct {
			Annotations struct {
				Hook string `json:"helm.sh/hook"`
			} `json:"annotations"`
		} `json:"metadata"`
	}
	_ = kjson.UnmarshalCaseSensitivePreserveInts(manifest, &head) // Decode names a wrong type
	for event := range strings.SplitSeq(head.Metadata.Annotations.Hook, ",") {
		if event := strings.ToLower(strings.TrimSpace(event)); event != "" {
			hook = append(hook, event)
		}
	}
	return hook
}

func (h helmHook) has(events ...string) bool {
	return slices.ContainsFunc(h, func(event string) bool { return slices.Contains(events, event) })
}

// isSkipped reports whether the object is a hook that neither an install nor an upgrade would create.
func (h helmHook) isSkipped() bool {
	return len(h) > 0 && !h.has("pre-install", "post-install", "pre-upgrade", "post-upgrade")
}

// explain says what becomes of the hook without Helm.
func (h helmHook) explain() string {
	hook := fmt.Sprintf("Helm hook (%s)", shorten(strings.Join(h, ", ")))
	switch {
	case !h.isSkipped():
		return "this " + hook + " is applied with the rest; only 'helm install' and 'helm upgrade' run hooks in order"
	case h.has("test", "test-success"):
		return "skipped: only 'helm test' runs this " + hook
	case h.has("pre-delete", "post-delete"):
		return "skipped: only 'helm uninstall' runs this " + hook
	case h.has("pre-rollback", "post-rollback"):
		return "skipped: only 'helm rollback' runs this " + hook
	}
	return "skipped: no command of Helm runs this " + hook
}

// skipsHook adds a note about a document that is a Helm hook, and reports whether to leave it out.
// kind is nil if berth does not store the object.
func (r *Reader) skipsHook(place Problem, kind *Kind, head header, data json.RawMessage) bool {
	if !r.SkipHooks {
		return false
	}
	hook := helmHookOf(data)
	if hook.isSkipped() || len(hook) > 0 && kind != nil {
		r.Notes = append(r.Notes, place.WithMessage("", hook.explain()))
	}
	if !hook.isSkipped() {
		return false
	}
	if kind == nil || head.Metadata.Name == "" {
		return true
	}
	namespace, err := r.namespaceFor(head.Metadata.Namespace)
	if kind.NodeWide {
		r.SkippedHooks = append(r.SkippedHooks, kind.Key("", head.Metadata.Name))
	} else if err == nil {
		r.SkippedHooks = append(r.SkippedHooks, kind.Key(namespace, head.Metadata.Name))
	}
	return true
}

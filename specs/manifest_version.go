package specs

import "encoding/json"

// The store's setting and the Node's annotation have the version of the manifest source that is in force.
const (
	ManifestVersionSetting    = "manifest-version"
	ManifestVersionAnnotation = "berth/manifest-version"
)

// ManifestVersion says which artifact some manifests are from.
type ManifestVersion struct {
	Reference string `json:"reference"`
	Digest    string `json:"digest"`
	// Revision is what its publisher calls it, such as a git commit.
	Revision string `json:"revision,omitempty"`
}

// Encode returns the version as JSON.
func (v ManifestVersion) Encode() string {
	data, _ := json.Marshal(v) // strings cannot fail
	return string(data)
}

// DecodeManifestVersion undoes Encode. It reports false for an empty text.
func DecodeManifestVersion(text string) (v ManifestVersion, ok bool) {
	err := json.Unmarshal([]byte(text), &v)
	return v, err == nil
}

func (v ManifestVersion) String() string {
	text := v.Digest + " of " + v.Reference
	if v.Revision != "" {
		text += ", revision " + v.Revision
	}
	return Printable(text)
}

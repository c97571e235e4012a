package specs

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"
)

var dataPath = field.NewPath("data")

// DataOf returns the entries of a ConfigMap or a Secret.
func DataOf(obj Object) map[string][]byte {
	config, ok := obj.(*corev1.ConfigMap)
	if !ok {
		return obj.(*corev1.Secret).Data
	}
	data := make(map[string][]byte, len(config.Data)+len(config.BinaryData))
	maps.Copy(data, config.BinaryData)
	for key, text := range config.Data {
		data[key] = []byte(text)
	}
	return data
}

func defaultSecret(secret *corev1.Secret) {
	secret.Type = cmp.Or(secret.Type, corev1.SecretTypeOpaque)
	if secret.Data == nil && len(secret.StringData) > 0 {
		secret.Data = map[string][]byte{}
	}
	for key, text := range secret.StringData {
		secret.Data[key] = []byte(text)
	}
	secret.StringData = nil
}

// withoutStringData rewrites a Secret's manifest with the data of its defaulted object.
// A key that the next manifest drops from stringData is then removed, which kubectl fails to do.
func withoutStringData(manifest json.RawMessage, secret *corev1.Secret) json.RawMessage {
	return edit(manifest, func(doc members) {
		if delete(doc, "stringData"); len(secret.Data) > 0 {
			doc["data"], _ = json.Marshal(secret.Data) // a map of bytes cannot fail
		}
	})
}

// hideValues keeps what a Secret holds out of the errors about it.
func hideValues(errs field.ErrorList) {
	for _, err := range errs {
		if err.Type == field.ErrorTypeTypeInvalid {
			err.BadValue = field.OmitValueType{}
		}
	}
}

// entries checks keys, which become the names of files, and the size of all values together.
func (c *checks) entries(data map[string][]byte) {
	size := 0
	for _, key := range slices.Sorted(maps.Keys(data)) {
		c.matches(dataPath.Key(key), key, validation.IsConfigMapKey)
		size += len(data[key])
	}
	if size > corev1.MaxSecretSize {
		c.add(field.Forbidden(dataPath, "the values may have at most 1 MiB together"))
	}
}

func validateConfigMap(config *corev1.ConfigMap) field.ErrorList {
	var c checks
	c.entries(DataOf(config))
	for _, key := range slices.Sorted(maps.Keys(config.BinaryData)) {
		if _, twice := config.Data[key]; twice {
			c.add(field.Forbidden(field.NewPath("binaryData").Key(key), "this key is in data too"))
		}
	}
	return c.errs
}

var requiredKeys = map[corev1.SecretType][]string{
	corev1.SecretTypeDockerConfigJson: {corev1.DockerConfigJsonKey},
	corev1.SecretTypeDockercfg:        {corev1.DockerConfigKey},
	corev1.SecretTypeTLS:              {corev1.TLSCertKey, corev1.TLSPrivateKeyKey},
	corev1.SecretTypeSSHAuth:          {corev1.SSHAuthPrivateKey},
}

func validateSecret(secret *corev1.Secret) field.ErrorList {
	var c checks
	c.entries(secret.Data)
	for _, key := range requiredKeys[secret.Type] {
		value, given := secret.Data[key]
		switch {
		case !given:
			c.add(field.Required(dataPath.Key(key), "a Secret of the type "+string(secret.Type)+" has this key"))
		case key[0] == '.' && json.Unmarshal(value, &members{}) != nil: // Docker's two
			c.add(field.Forbidden(dataPath.Key(key), "must be a JSON object, as in Docker's config.json"))
		}
	}
	return c.errs
}

func secretWarnings(secret *corev1.Secret) []string {
	if secret.Type == corev1.SecretTypeServiceAccountToken && len(secret.Data[corev1.ServiceAccountTokenKey]) == 0 {
		return []string{"no token will be put in it: there is no cluster to give one for"}
	}
	return nil
}

func (c *checks) immutable(was, is *bool, next, old Object) {
	if ptr.Deref(was, false) && (!ptr.Deref(is, false) || !equality.Semantic.DeepEqual(DataOf(next), DataOf(old))) {
		c.add(field.Forbidden(dataPath, "field is immutable when `immutable` is set; delete the object and create it again"))
	}
}

func validateConfigMapUpdate(next, old *corev1.ConfigMap) field.ErrorList {
	var c checks
	c.immutable(old.Immutable, next.Immutable, next, old)
	return c.errs
}

func validateSecretUpdate(next, old *corev1.Secret) field.ErrorList {
	var c checks
	c.immutable(old.Immutable, next.Immutable, next, old)
	if next.Type != old.Type {
		c.add(field.Invalid(field.NewPath("type"), next.Type, "field is immutable"))
	}
	return c.errs
}

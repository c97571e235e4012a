package specs

import (
	"cmp"
	"encoding/json"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// Secrets hold confidential settings. No message may show their values.
var Secrets = define(Kind{
	GroupVersionKind: corev1.SchemeGroupVersion.WithKind("Secret"),
	Resource:         "secrets",
	Columns:          columns("Name,Type,Data,Age", ""),
}, rules[*corev1.Secret]{
	setDefaults:     defaultSecret,
	validate:        validateSecret,
	validateUpdate:  validateSecretUpdate,
	warnings:        secretWarnings,
	row:             secretRow,
	selectable:      secretFields,
	rewriteManifest: withoutStringData,
})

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
		case key[0] == '.' && json.Unmarshal(value, &members{}) != nil: // .dockerconfigjson and .dockercfg
			c.add(field.Forbidden(dataPath.Key(key), "must be a JSON object, as in Docker's config.json"))
		}
	}
	return c.errs
}

func validateSecretUpdate(next, old *corev1.Secret) field.ErrorList {
	var c checks
	c.immutable(old.Immutable, next.Immutable, next, old)
	c.add(unchanged("type", next.Type, old.Type)...)
	return c.errs
}

func secretWarnings(secret *corev1.Secret) []string {
	if secret.Type == corev1.SecretTypeServiceAccountToken && len(secret.Data[corev1.ServiceAccountTokenKey]) == 0 {
		return []string{"no token will be put in it, because pods have no Kubernetes API"}
	}
	return nil
}

func secretRow(s *corev1.Secret, now time.Time) []string {
	return []string{s.Name, string(s.Type), strconv.Itoa(len(s.Data)), Age(s.CreationTimestamp, now)}
}

func secretFields(s *corev1.Secret) fields.Set { return fields.Set{"type": string(s.Type)} }

// withoutStringData rewrites a Secret's manifest with the data of its defaulted object.
// A key that the next manifest drops from stringData is then removed, which kubectl fails to do.
func withoutStringData(secret *corev1.Secret, manifest json.RawMessage) json.RawMessage {
	return edit(manifest, func(doc members) {
		delete(doc, "stringData")
		if len(secret.Data) > 0 {
			doc["data"], _ = json.Marshal(secret.Data) // a map of bytes cannot fail
		}
	})
}

// hideValues removes a Secret's values from the errors about it.
func hideValues(errs field.ErrorList) {
	for _, err := range errs {
		if err.Type == field.ErrorTypeTypeInvalid {
			err.BadValue = field.OmitValueType{}
		}
	}
}

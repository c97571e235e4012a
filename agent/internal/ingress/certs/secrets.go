package certs

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth/agent/internal/pki"
	"berth/specs"
	"berth/store"
)

// The annotations of a Secret that berth has filled. The first has the certificate's digest, so that one which a user
// applies over it is known to be the user's, although the annotations stay.
const (
	digestAnnotation    = "berth/acme-certificate"
	directoryAnnotation = "berth/acme-directory"
)

// errNotOurs means that the Secret has been given a certificate, or its namespace deleted, during the order.
var errNotOurs = errors.New("the Secret is not berth's to write")

func digestOf(certificate []byte) string {
	return fmt.Sprintf("sha256:%x", sha256.Sum256(certificate))
}

func isOurs(secret *corev1.Secret) bool {
	return secret.Annotations[digestAnnotation] == digestOf(secret.Data[corev1.TLSCertKey])
}

// isDue reports whether a Secret of berth's needs a new certificate. It does when a third of its lifetime is left.
func isDue(secret *corev1.Secret, hosts []string, directory string, now time.Time) bool {
	pair := pki.Pair{Certificate: secret.Data[corev1.TLSCertKey], Key: secret.Data[corev1.TLSPrivateKeyKey]}
	parsed, err := pair.Parse()
	if err != nil || secret.Annotations[directoryAnnotation] != directory {
		return true
	}
	leaf := parsed.Leaf
	if slices.ContainsFunc(hosts, func(host string) bool { return !slices.Contains(leaf.DNSNames, host) }) {
		return true
	}
	return leaf.NotAfter.Sub(now) < leaf.NotAfter.Sub(leaf.NotBefore)/3
}

// writeSecret keeps whatever else a user has added to the Secret.
func (i *Issuer) writeSecret(tx *store.Tx, key specs.Key, pair *pki.Pair) error {
	namespace, exists := tx.Get(specs.Namespaces.Key("", key.Namespace))
	if !exists || namespace.Object.GetDeletionTimestamp() != nil {
		return errNotOurs
	}
	secret := &corev1.Secret{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"},
		ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name},
		Type:       corev1.SecretTypeTLS,
		Data:       map[string][]byte{},
	}
	if record, exists := tx.Get(key); exists {
		secret = record.Object.(*corev1.Secret).DeepCopy()
		if !isOurs(secret) {
			return errNotOurs
		}
	}
	secret.Data[corev1.TLSCertKey] = pair.Certificate
	secret.Data[corev1.TLSPrivateKeyKey] = pair.Key
	metav1.SetMetaDataAnnotation(&secret.ObjectMeta, digestAnnotation, digestOf(pair.Certificate))
	metav1.SetMetaDataAnnotation(&secret.ObjectMeta, directoryAnnotation, i.Directory)
	_, err := i.Admitter.Write(tx, secret)
	return err
}

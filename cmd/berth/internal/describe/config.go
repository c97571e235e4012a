package describe

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

func (w writer) configMap(config *corev1.ConfigMap) {
	w.heading("Data")
	for _, key := range slices.Sorted(maps.Keys(config.Data)) {
		w.row(key + ":")
		w.row("----")
		for line := range strings.Lines(config.Data[key]) {
			w.row(strings.ReplaceAll(strings.TrimRight(line, "\r\n"), "\t", "    "))
		}
		w.row()
	}
	if len(config.BinaryData) > 0 {
		w.sizes("BinaryData", config.BinaryData)
	}
}

func (w writer) secret(secret *corev1.Secret) {
	w.field("Type", string(secret.Type))
	w.sizes("Data", secret.Data)
}

// sizes lists entries without their values.
func (w writer) sizes(name string, data map[string][]byte) {
	w.heading(name)
	for _, key := range slices.Sorted(maps.Keys(data)) {
		w.field(key, fmt.Sprintf("%d bytes", len(data[key])))
	}
	w.row()
}

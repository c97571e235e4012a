// Package expired remembers the Jobs from the manifest folder that their TTL has removed. The folder creates whatever
// it has a manifest for and the node lacks, so it would otherwise run them again and again.
package expired

import (
	"encoding/json"
	"slices"

	"berth/specs"
	"berth/store"
)

const (
	setting = "expired"
	// maxUnfiled bounds the tombstones whose manifest is not in the folder now. It may be on its way back.
	maxUnfiled = 100
)

type tombstone struct {
	Key      string `json:"key"`
	Manifest string `json:"manifest"` // its digest
}

// load returns the tombstones, oldest first.
func load(tx *store.Tx) (tombstones []tombstone) {
	_ = json.Unmarshal([]byte(tx.Setting(setting)), &tombstones) // a store that never had one has no setting
	return tombstones
}

func save(tx *store.Tx, tombstones []tombstone) {
	var data []byte
	if len(tombstones) > 0 {
		data, _ = json.Marshal(tombstones) // strings cannot fail
	}
	tx.SetSetting(setting, string(data))
}

func without(tombstones []tombstone, key specs.Key) []tombstone {
	return slices.DeleteFunc(tombstones, func(t tombstone) bool { return t.Key == key.String() })
}

// Add records that an object has expired, in the transaction that removes it.
func Add(tx *store.Tx, record specs.Record) {
	if record.Filed == "" {
		return
	}
	key := specs.KeyOf(record.Object)
	save(tx, append(without(load(tx), key), tombstone{key.String(), record.Filed}))
}

// Has reports whether the object of a manifest with the given digest has expired.
func Has(tx *store.Tx, key specs.Key, digest string) bool {
	return slices.Contains(load(tx), tombstone{key.String(), digest})
}

// Forget drops an object's tombstone, if it has one.
func Forget(tx *store.Tx, key specs.Key) { save(tx, without(load(tx), key)) }

// Trim drops the oldest tombstones beyond maxUnfiled. filed is the objects that the folder has manifests for.
func Trim(tx *store.Tx, filed map[specs.Key]bool) {
	isFiled := map[string]bool{}
	for key := range filed {
		isFiled[key.String()] = true
	}
	var kept []tombstone
	unfiled := 0
	for _, t := range slices.Backward(load(tx)) {
		if !isFiled[t.Key] {
			unfiled++
		}
		if isFiled[t.Key] || unfiled <= maxUnfiled {
			kept = append(kept, t)
		}
	}
	slices.Reverse(kept)
	save(tx, kept)
}

// Package zone holds the names of Services and pods, and answers for them as Kubernetes' DNS specification says.
//
// The agent writes a file for each Service, and the DNS server reads the one that a query names. So a change is in
// force once it is written, costs no more on a large node, and is there for a server that starts later.
package zone

import (
	"bytes"
	"encoding/json"
	"errors"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
)

// Service is what DNS tells of a Service. A headless one has neither a ClusterIP nor an ExternalName.
type Service struct {
	ClusterIP    netip.Addr `json:"clusterIP,omitzero"`
	ExternalName string     `json:"externalName,omitempty"`
	Ports        []Port     `json:"ports,omitempty"`
	// Endpoints follow the rest in the file, as a value of their own, so that most queries need not decode them.
	Endpoints []Endpoint `json:"-"`
}

// Endpoint is an address that a Service publishes.
type Endpoint struct {
	IP       netip.Addr `json:"ip"`
	Hostname string     `json:"hostname,omitempty"`
	Ports    []Port     `json:"ports,omitempty"`
}

// Port is a port of a Service or of an endpoint.
type Port struct {
	Name     string `json:"name,omitempty"`
	Protocol string `json:"protocol"`
	Number   uint16 `json:"number"`
}

// Ranges are the node's addresses. Reverse look-ups in them are never forwarded.
type Ranges struct {
	Pods     netip.Prefix `json:"pods"`
	Services netip.Prefix `json:"services"`
}

// Folder is where the zone is kept. It has one writer, and any number of readers.
type Folder string

// The entries of the folder.
const (
	servicesDir = "services" // NAMESPACE/NAME
	// addressesDir has an empty file ADDRESS/NAME.NAMESPACE for each Service that may have an address.
	addressesDir = "addresses"
	rangesFile   = "ranges"
	// pendingFile is in the folder of the file that it will replace. No query can name it.
	pendingFile = ".pending"
)

func (f Folder) path(elements ...string) string {
	return filepath.Join(string(f), filepath.Join(elements...))
}

func (f Folder) servicePath(name types.NamespacedName) string {
	return f.path(servicesDir, name.Namespace, name.Name)
}

func (f Folder) indexPath(ip netip.Addr, name types.NamespacedName) string {
	return f.path(addressesDir, ip.String(), name.Name+"."+name.Namespace)
}

// SetRanges stores the node's ranges.
func (f Folder) SetRanges(ranges Ranges) error {
	text, err := json.Marshal(ranges)
	if err != nil {
		return err
	}
	return replace(f.path(rangesFile), text)
}

// Ranges returns what SetRanges stored.
func (f Folder) Ranges() (ranges Ranges, err error) {
	text, err := os.ReadFile(f.path(rangesFile))
	if err != nil {
		return ranges, err
	}
	err = json.Unmarshal(text, &ranges)
	return ranges, err
}

// Set adds or replaces a Service. It writes nothing if the Service is as it was.
func (f Folder) Set(name types.NamespacedName, s Service) error {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	if err := errors.Join(encoder.Encode(s), encoder.Encode(s.Endpoints)); err != nil {
		return err
	}
	if written, _ := os.ReadFile(f.servicePath(name)); bytes.Equal(written, text.Bytes()) {
		return nil
	}
	old, _ := f.read(name, true) // one that cannot be read is replaced like a new one
	had, has := old.addresses(), s.addresses()
	// The index may have too much at any moment, but never too little.
	for ip := range has.Difference(had) {
		if err := write(f.indexPath(ip, name), nil); err != nil {
			return err
		}
	}
	if err := replace(f.servicePath(name), text.Bytes()); err != nil {
		return err
	}
	return f.unindex(name, had.Difference(has))
}

// Remove succeeds on a Service that is gone.
func (f Folder) Remove(name types.NamespacedName) error {
	old, _ := f.read(name, true)
	if err := remove(f.servicePath(name)); err != nil {
		return err
	}
	return f.unindex(name, old.addresses())
}

// Clear removes all that the zone has written, and its folder if nothing else is in it.
func (f Folder) Clear() error {
	return errors.Join(
		os.RemoveAll(f.path(servicesDir)),
		os.RemoveAll(f.path(addressesDir)),
		remove(f.path(rangesFile)),
	)
}

// List returns the names of all Services.
func (f Folder) List() (names []types.NamespacedName) {
	paths, _ := fs.Glob(os.DirFS(f.path(servicesDir)), "*/[^.]*") // the pattern is valid
	for _, path := range paths {
		namespace, name, _ := strings.Cut(path, "/")
		names = append(names, types.NamespacedName{Namespace: namespace, Name: name})
	}
	return names
}

func (s Service) addresses() sets.Set[netip.Addr] {
	all := sets.New(s.ClusterIP).Delete(netip.Addr{})
	for _, endpoint := range s.Endpoints {
		all.Insert(endpoint.IP)
	}
	return all
}

func (f Folder) unindex(name types.NamespacedName, addresses sets.Set[netip.Addr]) (err error) {
	for ip := range addresses {
		err = errors.Join(err, remove(f.indexPath(ip, name)))
	}
	return err
}

// replace writes a file so that no reader sees a part of it.
func replace(path string, text []byte) error {
	pending := filepath.Join(filepath.Dir(path), pendingFile)
	if err := write(pending, text); err != nil {
		return err
	}
	return os.Rename(pending, path)
}

func write(path string, text []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return os.WriteFile(path, text, 0o600)
}

// remove deletes a file, and its folder if that is then empty.
func remove(path string) error {
	err := os.Remove(path)
	if err == nil {
		err = os.Remove(filepath.Dir(path))
	}
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTEMPTY) {
		return nil
	}
	return err
}

// read returns a Service. It has its endpoints only if it is headless, or they are asked for.
func (f Folder) read(name types.NamespacedName, withEndpoints bool) (s Service, err error) {
	file, err := os.Open(f.servicePath(name))
	if err != nil {
		return s, err
	}
	defer func() { _ = file.Close() }()
	decoder := json.NewDecoder(file)
	err = decoder.Decode(&s)
	if err == nil && (withEndpoints || !s.ClusterIP.IsValid()) {
		err = decoder.Decode(&s.Endpoints)
	}
	return s, err
}

// indexed returns the Services that may have an address.
func (f Folder) indexed(ip netip.Addr) (names []types.NamespacedName, err error) {
	entries, err := os.ReadDir(f.path(addressesDir, ip.String()))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		name, namespace, _ := strings.Cut(entry.Name(), ".")
		names = append(names, types.NamespacedName{Namespace: namespace, Name: name})
	}
	return names, err
}

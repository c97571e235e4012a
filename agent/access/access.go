// Package access decides who reaches the API over TCP. It keeps the node's
// certificate authority and the list of valid client certificates, and does the mutual TLS.
//
// The clock is not used, since a node may boot in 1970. No certificate expires: one is valid until it is revoked.
package access

import (
	"cmp"
	"crypto/rand"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"

	"berth/agent/internal/pki"
	"berth/store"
)

// Errors that an Authority wraps.
var (
	ErrNotListening = errors.New("the agent is not listening on the network; " +
		"start it with --listen, as in --listen :6443, or if it has that, see 'berth status'")
	ErrBadName = errors.New("a kubeconfig's name has at most 63 lower-case letters, digits and '-'")
	ErrTaken   = errors.New("this name is taken; revoke its kubeconfig, or choose another")
	ErrUnknown = errors.New("no kubeconfig has this name; list them with 'berth kubeconfig --list'")
)

// setting is the name under which the store keeps the state.
const setting = "access"

// state is stored as JSON, so its fields are a stored format.
type state struct {
	Authority *pki.Pair `json:"authority"` // nil until the first Listen
	Grants    []Grant   `json:"grants"`
	// Loopback is the address of the loopback port, while a grant is Local.
	Loopback string `json:"loopback,omitempty"`
}

// Grant is a valid client certificate.
type Grant struct {
	Name   string    `json:"name"`
	Serial string    `json:"serial"`
	Issued time.Time `json:"issued"`
	// Local says that it was issued for the loopback port, and keeps that open.
	Local bool `json:"local,omitempty"`
}

// Credentials is all that a client needs. The node keeps no copy of the key.
type Credentials struct {
	Name string `json:"name"`
	Node string `json:"node"`
	// Address is where the agent listens. Its host is empty if that is everywhere.
	Address string `json:"address"`
	// ServerName is the name in the node's certificate, which is the same at any address.
	ServerName string `json:"serverName"`
	// These three are PEM.
	Authority   []byte `json:"authority"`
	Certificate []byte `json:"certificate"`
	Key         []byte `json:"key"`
}

// Authority is a node's certificate authority. It is safe for concurrent use.
type Authority struct {
	store *store.Store

	mu    sync.Mutex
	state state
	// unsaved has the grants that are revoked in state, but not yet on disk.
	unsaved []Grant
	// isAsked says that Listen has been called, and address is empty until it has succeeded.
	isAsked bool
	address string
	serials map[net.Conn]string // of the clients that are connected

	loopback        net.Listener // nil while the port is closed
	loopbackChanged sync.Cond
}

// Open reads the authority in a store. It writes nothing.
func Open(objects *store.Store) (*Authority, error) {
	a := &Authority{store: objects, serials: map[net.Conn]string{}}
	a.loopbackChanged.L = &a.mu
	if stored := objects.Setting(setting); stored != "" {
		if err := json.Unmarshal([]byte(stored), &a.state); err != nil {
			return nil, fmt.Errorf("reading the node's certificate authority: %w", err)
		}
	}
	return a, nil
}

// save writes a state to disk, and then makes it the current one.
func (a *Authority) save(next state) error {
	data, err := json.Marshal(next)
	if err != nil {
		return err
	}
	err = a.store.Update(func(tx *store.Tx) error {
		if len(a.unsaved) > 0 { // a lost kubeconfig cannot wait for room
			tx.UseReserve()
		}
		tx.SetSetting(setting, string(data))
		return nil
	})
	if err == nil {
		a.state, a.unsaved = next, nil
	}
	return err
}

// Grants lists the valid certificates, oldest first.
func (a *Authority) Grants() []Grant {
	a.mu.Lock()
	defer a.mu.Unlock()
	return append([]Grant{}, a.state.Grants...)
}

// Issue hands out a new certificate. Without a name it makes one up.
func (a *Authority) Issue(name string) (Credentials, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.grant(Grant{Name: name}, a.address)
}

// grant completes and stores a grant for a client that is to connect to an address.
func (a *Authority) grant(grant Grant, address string) (Credentials, error) {
	name := cmp.Or(grant.Name, "kubectl-"+strings.ToLower(rand.Text()[:6]))
	switch {
	case address == "":
		return Credentials{}, ErrNotListening
	case len(validation.IsDNS1123Label(name)) > 0:
		return Credentials{}, fmt.Errorf("%q: %w", name, ErrBadName)
	case slices.ContainsFunc(a.state.Grants, func(g Grant) bool { return g.Name == name }):
		return Credentials{}, fmt.Errorf("%q: %w", name, ErrTaken)
	}
	client, err := issue(a.state.Authority, name, x509.ExtKeyUsageClientAuth)
	if err != nil {
		return Credentials{}, err
	}
	parsed, err := client.Parse()
	if err != nil {
		return Credentials{}, err
	}
	grant.Name, grant.Serial, grant.Issued = name, serialOf(parsed.Leaf), time.Now().Truncate(time.Second)
	next := a.state
	next.Grants = append(slices.Clone(next.Grants), grant)
	if grant.Local {
		next.Loopback = address
	}
	if err := a.save(next); err != nil {
		return Credentials{}, err
	}
	return Credentials{
		Name: name, Address: address, ServerName: serverName,
		Authority: a.state.Authority.Certificate, Certificate: client.Certificate, Key: client.Key,
	}, nil
}

// Revoke ends a grant, or all of them if the name is empty, and closes the connections that were made with it.
// That takes effect even if it cannot be stored. The error then says so, and SaveRevocations tries again.
func (a *Authority) Revoke(name string) ([]Grant, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	isNamed := func(grant Grant) bool { return name == "" || grant.Name == name }
	var kept []Grant
	for _, grant := range a.state.Grants {
		if isNamed(grant) {
			a.unsaved = append(a.unsaved, grant)
		} else {
			kept = append(kept, grant)
		}
	}
	revoked := slices.DeleteFunc(append([]Grant{}, a.unsaved...), func(grant Grant) bool { return !isNamed(grant) })
	if name != "" && len(revoked) == 0 {
		return nil, fmt.Errorf("%q: %w", name, ErrUnknown)
	}
	a.state.Grants = kept
	if !hasLocal(kept) {
		a.state.Loopback = ""
	}
	a.closeUnusedLoopback()
	for conn, serial := range a.serials {
		if !a.isValid(serial) {
			_ = conn.Close()
		}
	}
	if err := a.saveRevocations(); err != nil {
		return nil, err
	}
	return revoked, nil
}

// SaveRevocations stores the revocations that Revoke could not, if there are any.
func (a *Authority) SaveRevocations() error {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.saveRevocations()
}

func (a *Authority) saveRevocations() error {
	if len(a.unsaved) == 0 {
		return nil
	}
	err := a.save(a.state)
	if err == nil {
		return nil
	}
	var names []string
	for _, grant := range a.unsaved {
		names = append(names, grant.Name)
	}
	const format = "access is revoked for %s, but a restart of the agent would undo that until it can be stored, " +
		"which the agent keeps trying: %w"
	return fmt.Errorf(format, strings.Join(names, ", "), err)
}

func (a *Authority) isValid(serial string) bool {
	return slices.ContainsFunc(a.state.Grants, func(g Grant) bool { return g.Serial == serial })
}

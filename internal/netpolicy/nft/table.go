// Package nft keeps compiled NetworkPolicies in an nftables table of their own. The table exists only while there is a
// policy, and needs no process to stay in force.
package nft

import (
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/google/nftables"
	"github.com/mdlayher/netlink"

	"berth/internal/netpolicy"
)

const (
	// TableName is the table's name in the family ip.
	TableName  = "berth-policy"
	bridgeName = "berth0"

	// bufferSize is only a limit. A batch is one message, and all its answers are queued before one is read.
	bufferSize = 256 << 20
	// answerTimeout is needed because the library waits for an answer to each part of a batch, and a kernel that aborts
	// one sends a single answer.
	answerTimeout = 30 * time.Second
)

var ownTable = &nftables.Table{Family: nftables.TableFamilyIPv4, Name: TableName}

// Table is the table in the kernel. One goroutine may write it, while others call Watch and ForgetConnections.
type Table struct {
	// conn stays open, because closing one after a change waits some 10 ms for the kernel. It is nil after an error,
	// which may leave answers unread.
	conn    *nftables.Conn
	socket  *netlink.Conn // conn's
	monitor *monitor
	// held is what the table holds, unless it is suspect. It is nil until a table has been written.
	held *contents
	// handles has those of the last rules of some chains. Rules that were inserted since come before them.
	handles map[string][]uint64
	// suspect says that the table may hold something that berth did not write.
	suspect atomic.Bool
}

// Open changes nothing. The table of an earlier run stays in force until the first Replace.
func Open() (*Table, error) {
	m, err := newMonitor()
	if err != nil {
		return nil, fmt.Errorf("subscribing to changes of nftables: %w", err)
	}
	return &Table{monitor: m}, nil
}

// Close leaves the table in force.
func (t *Table) Close() error {
	t.disconnect()
	return t.monitor.Close()
}

// Replace makes the table hold just these rules and elements, in one step. With nil rules it removes the table.
// If it knows what the table holds, it writes only the difference.
func (t *Table) Replace(rules *netpolicy.Ruleset, elements []netpolicy.Element) error {
	if rules != nil && t.held != nil && !t.suspect.Load() && t.writeChanges(contentsOf(rules, elements)) == nil {
		return nil
	}
	recreate := t.suspect.Swap(false) || rules == nil
	t.held, t.handles = nil, map[string][]uint64{}
	err := t.commit(func() error {
		if err := t.queueClear(recreate); err != nil || rules == nil {
			return err
		}
		return t.queueContents(rules, elements)
	})
	if err == nil && rules != nil {
		t.held = contentsOf(rules, elements)
	}
	return err
}

// Update adds and removes elements, in one step.
func (t *Table) Update(added, removed []netpolicy.Element) error {
	if t.held != nil {
		t.held.elements.Delete(removed...).Insert(added...)
	}
	return t.commit(func() error { return t.queueElementChanges(added, removed) })
}

func (t *Table) queueElementChanges(added, removed []netpolicy.Element) error {
	return errors.Join(queueElements(t.conn.SetDeleteElements, removed), queueElements(t.conn.SetAddElements, added))
}

// queueClear empties the table, or deletes it. Emptying keeps the chains on their hooks: a packet that was between a
// new hook and an old one at the moment of the change would meet no rule in either.
func (t *Table) queueClear(recreate bool) error {
	tables, err := t.conn.ListTablesOfFamily(ownTable.Family)
	exists := slices.ContainsFunc(tables, func(table *nftables.Table) bool { return table.Name == TableName })
	if err != nil || !exists {
		return err
	}
	if recreate {
		t.conn.DelTable(ownTable)
		return nil
	}
	sets, err := t.conn.GetSets(ownTable)
	t.conn.FlushTable(ownTable)
	for _, set := range sets {
		t.conn.DelSet(setNamed(set.Name))
	}
	return err
}

func (t *Table) queueContents(rules *netpolicy.Ruleset, elements []netpolicy.Element) error {
	t.conn.AddTable(ownTable)
	err := queueAllowedSet(t.conn)
	for _, set := range rules.Sets {
		err = errors.Join(err, queueSet(t.conn, set))
	}
	all := chains(rules)
	for _, c := range all {
		t.conn.AddChain(&c.Chain)
	}
	for _, c := range all {
		for _, rule := range c.rules {
			t.conn.AddRule(rule)
		}
	}
	return errors.Join(err, queueElements(t.conn.SetAddElements, elements))
}

// commit sends what queue adds as one batch, which packets see whole or not at all.
func (t *Table) commit(queue func() error) error {
	err := t.connect()
	if err == nil {
		err = queue()
	}
	if err == nil {
		err = t.conn.Flush()
	}
	if err != nil {
		t.disconnect()
		t.suspect.Store(true)
		return fmt.Errorf("writing the nftables table %s: %w", TableName, firstCause(err))
	}
	return nil
}

// firstCause drops all but the first of joined errors. The later parts of a batch may have failed for that reason.
func firstCause(err error) error {
	var joined interface{ Unwrap() []error }
	for errors.As(err, &joined) {
		err = joined.Unwrap()[0]
	}
	return err
}

func (t *Table) connect() error {
	if t.conn == nil {
		conn, err := nftables.New(nftables.AsLasting(), nftables.WithSockOptions(func(socket *netlink.Conn) error {
			t.socket = socket
			return errors.Join(socket.SetReadBuffer(bufferSize), socket.SetWriteBuffer(bufferSize))
		}))
		if err != nil {
			return err
		}
		t.conn = conn
		if err := t.monitor.ignore(t.socket); err != nil {
			return err
		}
	}
	return t.socket.SetReadDeadline(time.Now().Add(answerTimeout))
}

func (t *Table) disconnect() {
	if t.conn != nil {
		_ = t.conn.CloseLasting()
		t.conn = nil
	}
}

// Remove deletes the table. It succeeds if there is none.
func Remove() error {
	t, err := Open()
	if err != nil {
		return err
	}
	return errors.Join(t.Replace(nil, nil), t.Close())
}

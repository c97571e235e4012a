package network

import (
	"errors"
	"fmt"
	"strings"

	"github.com/google/nftables"
	"github.com/vishvananda/netlink"
)

// ProblemsFor is Problems for a network that has not been opened. It changes nothing.
func ProblemsFor(o Options) []string {
	if err := o.check(); err != nil {
		return append(strings.Split(err.Error(), "\n"), firewallProblems()...)
	}
	return (&Network{pods: o.Pods, services: o.Services}).Problems()
}

// Remove deletes the bridge with its routes, and the table. It succeeds if there are none.
// The bridge goes first, so that nothing on it is ever without the rules that guard the host.
func Remove() error {
	bridge, err := netlink.LinkByName(bridgeName)
	if err == nil {
		err = netlink.LinkDel(bridge)
	}
	if err != nil && !errors.As(err, &netlink.LinkNotFoundError{}) {
		return fmt.Errorf("removing the bridge %s: %w", bridgeName, err)
	}
	conn, err := nftables.New()
	if err == nil {
		table := &nftables.Table{Family: nftables.TableFamilyIPv4, Name: tableName}
		conn.DelTable(conn.AddTable(table)) // added, so that there is one to delete
		err = conn.Flush()
	}
	if err != nil {
		return fmt.Errorf("removing the nftables table %s: %w", tableName, err)
	}
	return nil
}

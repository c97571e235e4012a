package network

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unicode"
)

// owners caches the process that has the last socket found on a port, because finding it takes
// a search of every process.
type owners struct {
	mu     sync.Mutex // never held during a search
	byPort map[boundPort]owned
}

type boundPort struct {
	protocol Protocol
	at       netip.AddrPort
}

type owned struct {
	inode uint32
	by    string
}

// known names a socket's owner if an earlier search has found it.
func (o *owners) known(p Protocol, l listener) string {
	o.mu.Lock()
	defer o.mu.Unlock()
	if last := o.byPort[boundPort{p, l.at}]; last.inode == l.inode {
		return last.by
	}
	return ""
}

// find names a socket's owner, and searches for it if need be.
func (o *owners) find(p Protocol, l listener) string {
	if who := o.known(p, l); who != "" {
		return who
	}
	who := l.owner()
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.byPort == nil {
		o.byPort = map[boundPort]owned{}
	}
	o.byPort[boundPort{p, l.at}] = owned{l.inode, who}
	return who
}

// owner names the process with the lowest ID that has the socket open.
func (l listener) owner() string {
	entries, _ := os.ReadDir("/proc")
	var pids []int
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			pids = append(pids, pid)
		}
	}
	slices.Sort(pids)
	socket := fmt.Sprintf("socket:[%d]", l.inode)
	for _, pid := range pids {
		files, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
		for _, file := range files {
			if target, _ := os.Readlink(file); target == socket {
				name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", pid))
				return fmt.Sprintf("%s (pid %d)", printable(strings.TrimSuffix(string(name), "\n")), pid)
			}
		}
	}
	return "the kernel or a process that berth cannot see"
}

// printable makes a name that someone else chose safe for a terminal.
func printable(name string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return '?'
	}, name)
}

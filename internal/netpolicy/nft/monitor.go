package nft

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/mdlayher/netlink"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// monitor receives the kernel's notice of each change to nftables. The library's monitor cannot tell who made one.
type monitor struct{ *netlink.Conn }

func newMonitor() (*monitor, error) {
	conn, err := netlink.Dial(unix.NETLINK_NETFILTER, &netlink.Config{Groups: 1 << (unix.NFNLGRP_NFTABLES - 1)})
	if err != nil {
		return nil, err
	}
	if err := conn.SetReadBuffer(bufferSize); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return &monitor{conn}, nil
}

// ignore has the kernel drop the notices of one socket's changes, in place of those that it dropped before.
func (m *monitor) ignore(writer *netlink.Conn) error {
	id, err := portID(writer)
	if err != nil {
		return err
	}
	const senderOffset = 12 // of nlmsg_pid, which a filter reads as big-endian
	filter, err := bpf.Assemble([]bpf.Instruction{
		bpf.LoadAbsolute{Off: senderOffset, Size: 4},
		bpf.JumpIf{Val: binary.BigEndian.Uint32(binary.NativeEndian.AppendUint32(nil, id)), SkipTrue: 1},
		bpf.RetConstant{Val: ^uint32(0)},
		bpf.RetConstant{Val: 0},
	})
	if err != nil {
		return err
	}
	return m.SetBPF(filter)
}

func portID(conn *netlink.Conn) (uint32, error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return 0, err
	}
	var name unix.Sockaddr
	controlErr := raw.Control(func(fd uintptr) { name, err = unix.Getsockname(int(fd)) })
	if err := errors.Join(controlErr, err); err != nil {
		return 0, err
	}
	return name.(*unix.SockaddrNetlink).Pid, nil
}

// Watch calls changed whenever something else has changed the table, until ctx ends. The next Replace undoes that.
func (t *Table) Watch(ctx context.Context, changed func()) error {
	stop := context.AfterFunc(ctx, func() { _ = t.monitor.SetReadDeadline(time.Unix(1, 0)) })
	defer stop()
	touched := false // by the commit whose notices are arriving
	for {
		notices, err := t.monitor.Receive()
		lost := errors.Is(err, unix.ENOBUFS)
		touched = touched || slices.ContainsFunc(notices, concernsTable)
		switch {
		case ctx.Err() != nil:
			return nil
		case lost || touched && slices.ContainsFunc(notices, endsCommit):
			touched = false
			t.suspect.Store(true)
			changed()
		case err != nil:
			return fmt.Errorf("watching the nftables table %s: %w", TableName, err)
		}
	}
}

func endsCommit(notice netlink.Message) bool {
	return notice.Header.Type == unix.NFNL_SUBSYS_NFTABLES<<8|unix.NFT_MSG_NEWGEN
}

// concernsTable relies on every notice having the family in its header, and its table as the first attribute.
func concernsTable(notice netlink.Message) bool {
	const nameOffset = 8
	return len(notice.Data) > nameOffset && notice.Data[0] == byte(ownTable.Family) &&
		bytes.HasPrefix(notice.Data[nameOffset:], []byte(TableName+"\x00"))
}

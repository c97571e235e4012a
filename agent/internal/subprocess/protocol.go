package subprocess

import (
	"bytes"
	"encoding/json"
	"io"
	"net"

	"golang.org/x/sys/unix"
)

// Each connection to the control socket carries one request and its reply. An agent must be able to replace a
// subprocess of any other release, so the folder, the message, hello and stop never change.
const (
	methodHello   = "hello"   // the reply has the sockets, and the connection stays open while the subprocess serves
	methodStop    = "stop"    // the reply comes when a successor may start
	methodState   = "state"   // the body is the state
	methodPatch   = "patch"   // the body is a patch to it
	methodSockets = "sockets" // the body names the descriptors
)

const (
	maxMessage     = 256 << 20
	maxDescriptors = 253 // the kernel's limit for one message
)

// rightsSpace has room for the descriptors of any message.
var rightsSpace = unix.CmsgSpace(4 * maxDescriptors)

// message is a request or a reply.
type message struct {
	Method string          `json:"method,omitempty"`
	Body   json.RawMessage `json:"body,omitempty"`
	Error  string          `json:"error,omitempty"`

	// Descriptors are plain numbers, because an os.File would wake this process for every packet on a socket
	// that it only holds.
	fds []int
}

// hello is the reply to methodHello.
type hello struct {
	Build   string   `json:"build"`
	Sockets []Socket `json:"sockets"`
}

// send writes a message. Its descriptors travel with the first byte.
func send(conn *net.UnixConn, m message) error {
	data, err := json.Marshal(m)
	if err != nil {
		return err
	}
	var rights []byte
	if len(m.fds) > 0 {
		rights = unix.UnixRights(m.fds...)
	}
	n, _, err := conn.WriteMsgUnix(data, rights, nil)
	if err == nil && n < len(data) {
		_, err = conn.Write(data[n:])
	}
	return err
}

// receive reads a message. The caller closes its descriptors.
func receive(conn *net.UnixConn) (m message, err error) {
	first := make([]byte, 1)
	rights := make([]byte, rightsSpace)
	n, rightsSize, _, _, err := conn.ReadMsgUnix(first, rights)
	if err != nil {
		return m, err
	}
	m.fds, err = parseRights(rights[:rightsSize])
	if err == nil {
		err = json.NewDecoder(io.MultiReader(bytes.NewReader(first[:n]), io.LimitReader(conn, maxMessage))).Decode(&m)
	}
	if err != nil {
		closeAll(m.fds)
		return message{}, err
	}
	return m, nil
}

func parseRights(rights []byte) (fds []int, err error) {
	controls, err := unix.ParseSocketControlMessage(rights)
	if len(controls) == 0 {
		return nil, err
	}
	return unix.ParseUnixRights(&controls[0])
}

func closeAll(fds []int) {
	for _, fd := range fds {
		_ = unix.Close(fd)
	}
}

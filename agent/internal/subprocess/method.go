package subprocess

import (
	"context"
	"encoding/json"
	"os"
	"runtime"
)

// Method is the name of a request that a subprocess answers, with the types that both sides agree on.
type Method[Request, Reply any] string

// Callee is a Process of any state.
type Callee interface{ folder() folder }

// Call sends a request, with copies of some open files, and waits for the reply. It starts nothing, and calls may
// run at the same time. The error is ErrNotRunning if the subprocess is not there, or ends before it replies.
func (m Method[Request, Reply]) Call(
	ctx context.Context, to Callee, request Request, files ...*os.File,
) (reply Reply, err error) {
	body, err := json.Marshal(request)
	if err != nil {
		return reply, err
	}
	var fds []int
	for _, file := range files {
		fds = append(fds, int(file.Fd()))
	}
	body, err = to.folder().call(ctx, message{Method: string(m), Body: body, fds: fds})
	runtime.KeepAlive(files)
	if err != nil {
		return reply, err
	}
	err = json.Unmarshal(body, &reply)
	return reply, err
}

// Handler answers one Method.
type Handler struct {
	method string
	handle func(ctx context.Context, request message) (json.RawMessage, error)
}

// Handle returns a handler that calls answer, in a goroutine for each request. The context ends when the caller
// gives up or the subprocess stops. The files are answer's to close.
func (m Method[Request, Reply]) Handle(answer func(context.Context, Request, []*os.File) (Reply, error)) Handler {
	return Handler{string(m), func(ctx context.Context, received message) (json.RawMessage, error) {
		var request Request
		if err := json.Unmarshal(received.Body, &request); err != nil {
			closeAll(received.fds)
			return nil, err
		}
		var files []*os.File
		for _, fd := range received.fds {
			files = append(files, os.NewFile(uintptr(fd), string(m)))
		}
		reply, err := answer(ctx, request, files)
		if err != nil {
			return nil, err
		}
		return json.Marshal(reply)
	}}
}

package subprocess

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
)

// The state's file is a series of JSON values: a whole state, and then the patches to it.

// Patch is Set for a state that Server.Patch makes of the last one and a patch. It saves and sends only the patch,
// so its cost does not grow with the state. Applying a patch twice must change nothing.
func (p *Process[S]) Patch(ctx context.Context, state, patch S) error {
	data, err := json.Marshal(patch)
	if err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(data) > p.patchRoom || appendTo(p.folder().state(), data) != nil {
		return p.set(ctx, state)
	}
	p.state = &state
	p.patchRoom -= len(data)
	err = p.deliver(ctx, func(ctx context.Context) error {
		return p.request(ctx, message{Method: methodPatch, Body: data})
	})
	if err != nil {
		p.patchRoom = 0
	}
	return err
}

func appendTo(path string, data []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	return errors.Join(err, file.Close())
}

// restore applies the state's file. Its last patch may be half written, and is then left out.
func (r *running[S]) restore(file []byte) error {
	values := json.NewDecoder(bytes.NewReader(file))
	var state S
	if err := values.Decode(&state); err != nil {
		return err
	}
	for {
		var patch S
		err := values.Decode(&patch)
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return r.update(state)
		}
		if err != nil {
			return err
		}
		state = r.Patch(state, patch)
	}
}

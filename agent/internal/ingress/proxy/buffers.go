package proxy

import "sync"

const bufferSize = 32 << 10

type buffer = [bufferSize]byte

// bufferPool is an httputil.BufferPool. It holds arrays, because putting a slice in a sync.Pool allocates.
type bufferPool struct{ pool sync.Pool }

var buffers = &bufferPool{sync.Pool{New: func() any { return new(buffer) }}}

func (p *bufferPool) Get() []byte { return p.pool.Get().(*buffer)[:] }

func (p *bufferPool) Put(b []byte) { p.pool.Put((*buffer)(b[:bufferSize])) }

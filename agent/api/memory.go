package api

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"berth/specs"
)

const (
	// maxApplyBody leaves room for the names of the files. The reader has the exact limit on manifests.
	maxApplyBody = specs.MaxApplyBytes + 4<<20
	// batchBytes is how much of a list or a watch is counted, or held, at a time.
	batchBytes = 4 << 20
)

// memory bounds the memory of all requests together. A request takes a part of bodies, then a decoder lock, then a
// part of responses. Watches have a budget of their own, so that those which are not read delay no other response.
type memory struct {
	bodies, responses, watches *budget
	// The decoders are locks. One is held from the end of a body to the start of its response, since decoding takes
	// many times the body's size. Small requests have their own, since merging a large object takes seconds.
	smallDecoder, largeDecoder chan struct{}
}

func newMemory() *memory {
	return &memory{
		bodies: newBudget(maxApplyBody + 4<<20), responses: newBudget(24 << 20), watches: newBudget(32 << 20),
		smallDecoder: make(chan struct{}, 1), largeDecoder: make(chan struct{}, 1),
	}
}

// requestMemory is one request's part of the memory.
type requestMemory struct {
	*memory
	progress
	releaseBody func()
	decoder     chan struct{} // nil unless one is held
}

// endDecoding releases the body and the decoder lock, which lets the next request be decoded.
func (h *requestMemory) endDecoding() {
	if h.releaseBody != nil {
		h.releaseBody()
	}
	h.unlockDecoder()
}

func (h *requestMemory) unlockDecoder() {
	if h.decoder != nil {
		<-h.decoder
		h.decoder = nil
	}
}

// body reads a request's body, and waits for a decoder lock.
func (c call) body(limit int64) ([]byte, error) {
	tooLarge := apierrors.NewRequestEntityTooLargeError(fmt.Sprintf("the limit is %d bytes", limit))
	if c.ContentLength > limit {
		// Many clients read no response before they have sent it all.
		_, _ = io.CopyN(io.Discard, deadlineIO{c}, 2*maxApplyBody)
		return nil, tooLarge
	}
	expected := c.ContentLength
	if expected < 0 {
		expected = limit
	}
	var err error
	c.held.releaseBody, err = c.held.bodies.acquire(c.Context(), &c.held.progress, int(expected))
	if err != nil {
		return nil, err
	}
	data := bytes.NewBuffer(make([]byte, 0, max(c.ContentLength, 0)+bytes.MinRead))
	if _, err := data.ReadFrom(io.LimitReader(deadlineIO{c}, limit+1)); err != nil {
		return nil, apierrors.NewBadRequest("reading the request: " + err.Error())
	}
	if int64(data.Len()) > limit {
		return nil, tooLarge
	}
	decoder := c.decoderFor(data.Len())
	select {
	case decoder <- struct{}{}:
		c.held.decoder = decoder
	case <-c.Context().Done():
		return nil, c.Context().Err()
	}
	if data.Len() > batchBytes { // a list that is not read would keep alive the objects that this replaces
		c.held.responses.disconnectStalled()
		c.held.watches.disconnectStalled()
	}
	return data.Bytes(), nil
}

// decoderFor chooses by the size of a body, and of the object that it is to be merged with.
func (c call) decoderFor(bytes int) chan struct{} {
	if record, ok := c.objects.Get(c.key); ok && c.Method != http.MethodDelete {
		bytes += specs.Size(record.Object)
	}
	if bytes > smallBytes {
		return c.held.largeDecoder
	}
	return c.held.smallDecoder
}

// editLimit is the limit on the body of a request about the object that the path names. A client sends back what it
// has read, and that has the applied manifest and the defaults too.
func (c call) editLimit() int64 {
	record, ok := c.objects.Get(c.key)
	if !ok || c.ContentLength >= 0 && c.ContentLength <= specs.MaxObjectBytes {
		return specs.MaxObjectBytes
	}
	return int64(min(specs.MaxObjectBytes+2*specs.Size(record.Object), specs.MaxStoredBytes))
}

// beginResponse waits until a response may hold some bytes, and sends its header. It reports
// false if the client has gone.
func (c call) beginResponse(code, bytes int) (release func(), ok bool) {
	c.held.unlockDecoder() // the wait may be long, and the body's share stands for what was decoded
	release, err := c.held.responses.acquire(c.Context(), &c.held.progress, bytes)
	c.held.endDecoding()
	if err != nil {
		c.WriteHeader(http.StatusServiceUnavailable)
		return nil, false
	}
	c.ResponseWriter.Header().Set("Content-Type", "application/json")
	c.WriteHeader(code)
	return release, true
}

// send writes the whole response. If the client has gone, there is nobody to tell.
func send[T any](c call, code int, body T) {
	if release, ok := c.beginResponse(code, 2*specs.Size(body)); ok { // the value, and its JSON
		defer release()
		_ = json.NewEncoder(deadlineIO{c}).Encode(body)
	}
}

// sendItems is send for a response that ends with a list, and encodes one item at a time. empty is the response without
// items. The items are held until the end, so only those that are in the store anyway are not counted in full.
func sendItems[Empty, Item any](c call, empty Empty, items []Item, areStored bool) {
	total, largest := 0, 0
	for _, item := range items {
		size := specs.Size(item)
		total += size
		largest = max(largest, size)
	}
	if areStored {
		total = min(total, batchBytes)
	}
	release, ok := c.beginResponse(http.StatusOK, total+largest)
	if !ok {
		return
	}
	defer release()
	frame, _ := json.Marshal(empty) // an API type cannot fail
	end := bytes.LastIndexByte(frame, ']')
	out := deadlineIO{c}
	_, err := out.Write(frame[:end])
	for i := 0; i < len(items) && err == nil; i++ {
		if i > 0 {
			_, _ = out.Write([]byte(",")) // the next write fails too
		}
		err = json.NewEncoder(newlineTrimmer{out}).Encode(items[i])
	}
	_, _ = out.Write(append(frame[end:], '\n'))
}

// newlineTrimmer drops the newline that a json.Encoder puts after a value. json.Marshal has
// none, but makes another copy.
type newlineTrimmer struct{ io.Writer }

func (t newlineTrimmer) Write(value []byte) (int, error) {
	_, err := t.Writer.Write(bytes.TrimSuffix(value, []byte("\n")))
	return len(value), err
}

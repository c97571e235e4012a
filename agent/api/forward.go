package api

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/coder/websocket"
	"github.com/moby/spdystream"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/portforward"
)

// Ports reaches the servers in pods.
type Ports interface {
	// Dial connects to a TCP port on the loopback of a pod's network.
	Dial(ctx context.Context, pod types.UID, port uint16) (net.Conn, error)
}

// halfCloseTimeout is how long a pod may go on sending after its client has stopped.
// The protocol does not tell a client that still listens from one that has gone.
const halfCloseTimeout = 30 * time.Second

// tunnel is one run of "kubectl port-forward": SPDY inside a WebSocket. Each of
// its connections is two streams with one request ID, for an error and for the data.
type tunnel struct {
	ports   Ports
	pod     types.UID
	relays  sync.WaitGroup
	mu      sync.Mutex
	waiting map[string]*spdystream.Stream // the first of each pair
}

func (s *server) portForward(c call) error {
	record, ok := s.Store.Get(c.key)
	if !ok {
		return c.notFound()
	}
	if phase := record.Object.(*corev1.Pod).Status.Phase; phase != corev1.PodRunning {
		return apierrors.NewBadRequest(fmt.Sprintf("pod %q is not running: it is %s", c.key.Name, phase))
	}
	t := &tunnel{ports: s.Ports, pod: record.Object.GetUID(), waiting: map[string]*spdystream.Stream{}}
	serve := func(conn *websocket.Conn) { t.serve(c.Context(), conn) }
	return c.upgrade(serve, portforward.WebsocketsSPDYTunnelingPortForwardV1)
}

func (t *tunnel) serve(ctx context.Context, conn *websocket.Conn) {
	defer t.relays.Wait()
	defer func() { _ = conn.CloseNow() }()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	streams, err := spdystream.NewConnection(websocket.NetConn(ctx, conn, websocket.MessageBinary), true)
	if err != nil {
		return
	}
	// Serve waits for data to be taken, which a pod that does not read would put off for ever.
	t.relays.Go(func() {
		<-streams.CloseChan()
		cancel()
	})
	streams.Serve(func(stream *spdystream.Stream) { t.accept(ctx, stream) })
}

func (t *tunnel) accept(ctx context.Context, stream *spdystream.Stream) {
	if stream.SendReply(http.Header{}, false) != nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	id := stream.Headers().Get(corev1.PortForwardRequestIDHeader)
	data, errs := stream, t.waiting[id]
	if errs == nil {
		t.waiting[id] = stream
		return
	}
	delete(t.waiting, id)
	if data.Headers().Get(corev1.StreamType) == corev1.StreamTypeError {
		data, errs = errs, data
	}
	t.relays.Go(func() {
		if err := t.relay(ctx, data); err != nil {
			_, _ = io.WriteString(errs, err.Error())
		}
		closeStream(data)
		closeStream(errs)
	})
}

// closeStream tells the client that a stream has no more, and forgets it.
func closeStream(stream *spdystream.Stream) {
	_ = stream.Close()
	_ = stream.Reset()
}

// relay joins a stream to its port until the pod has finished. It fails only if there is
// no connection, because an error makes kubectl drop all its other connections.
func (t *tunnel) relay(ctx context.Context, data *spdystream.Stream) error {
	port, err := strconv.ParseUint(data.Headers().Get(corev1.PortHeader), 10, 16)
	if err != nil {
		return fmt.Errorf("%q is not a port", data.Headers().Get(corev1.PortHeader))
	}
	conn, err := t.ports.Dial(ctx, t.pod, uint16(port))
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	t.relays.Go(func() {
		_, _ = io.Copy(conn, data)
		if half, ok := conn.(interface{ CloseWrite() error }); ok {
			_ = half.CloseWrite()
		}
		_ = conn.SetReadDeadline(time.Now().Add(halfCloseTimeout))
	})
	_, _ = io.Copy(data, conn)
	return nil
}

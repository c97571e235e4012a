package stdio

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"berth/agent/internal/subprocess"
)

const (
	// writers is how many logs are written at once.
	writers = 2
	// flushTimeout is how long the end of an exited container's output is waited for. A process that it has left
	// behind may hold the stream open for ever.
	flushTimeout = 2 * time.Second
	// fallbackLimit holds until the agent has given one.
	fallbackLimit = 10 << 20
)

// Server is the relay's side.
type Server struct {
	folder   folder
	log      *zap.Logger
	limit    atomic.Int64
	buffers  chan *buffers
	problems *problems

	mu         sync.Mutex
	containers map[string]*container // nil once it has stopped
}

type container struct {
	log     *containerLog
	streams []*stream
}

// NewServer returns the server for a relay's folder.
func NewServer(relayDir string, log *zap.Logger) *Server {
	s := &Server{
		folder:     folderIn(relayDir),
		log:        log,
		buffers:    make(chan *buffers, writers),
		problems:   newProblems(),
		containers: map[string]*container{},
	}
	for range writers {
		s.buffers <- &buffers{}
	}
	return s
}

// Start drains the containers that are there already. One that cannot be drained holds up no other.
func (s *Server) Start() error {
	s.readLimit()
	entries, err := os.ReadDir(string(s.folder))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, entry := range entries {
		if _, err := s.follow(entry.Name()); err != nil && !errors.Is(err, fs.ErrNotExist) {
			s.log.Error("cannot take a container's output", zap.String("container", entry.Name()), zap.Error(err))
		}
	}
	return nil
}

// Stop leaves all containers to the next relay.
func (s *Server) Stop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range s.containers {
		c.close()
	}
	s.containers = nil
}

// Handlers answers a Client.
func (s *Server) Handlers() []subprocess.Handler {
	return []subprocess.Handler{
		followMethod.Handle(func(_ context.Context, id string, _ []*os.File) (none, error) {
			_, err := s.follow(id)
			return none{}, err
		}),
		limitMethod.Handle(func(context.Context, none, []*os.File) (none, error) {
			s.readLimit()
			return none{}, nil
		}),
		flushMethod.Handle(s.flush),
		forgetMethod.Handle(s.forget),
		attachMethod.Handle(s.attach),
		endedMethod.Handle(s.ended),
		problemMethod.Handle(s.problems.await),
	}
}

func (s *Server) readLimit() {
	text, _ := os.ReadFile(s.folder.limit())
	limit, err := strconv.ParseInt(string(text), 10, 64)
	if err != nil || limit <= 0 {
		limit = fallbackLimit
	}
	s.limit.Store(limit)
}

// follow returns a container, and begins to drain it if that is not under way.
func (s *Server) follow(id string) (*container, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.containers == nil {
		return nil, subprocess.ErrNotRunning
	}
	if c := s.containers[id]; c != nil {
		return c, nil
	}
	log := &containerLog{server: s}
	location, err := os.ReadFile(s.folder.location(id))
	if err == nil {
		err = json.Unmarshal(location, &log.location)
	}
	if err != nil {
		return nil, err
	}
	log.writer.Path = log.location.Path()
	c := &container{log: log}
	for _, name := range streams {
		stream, err := openStream(s.folder, id, name, c.log)
		if err != nil {
			c.close()
			return nil, err
		}
		c.streams = append(c.streams, stream)
	}
	for _, stream := range c.streams {
		stream.start()
	}
	s.containers[id] = c
	return c, nil
}

func (c *container) close() {
	for _, stream := range c.streams {
		stream.close()
	}
	c.log.close()
}

// step takes one in each stream, and reports whether all have ended.
func (c *container) step() (ended bool) {
	ended = true
	for _, stream := range c.streams {
		if stream.step() != noWriter {
			ended = false
		}
	}
	return ended
}

func (s *Server) flush(ctx context.Context, id string, _ []*os.File) (none, error) {
	c, err := s.follow(id)
	if err != nil {
		return none{}, err
	}
	for began := time.Now(); ctx.Err() == nil && !c.step() && time.Since(began) < flushTimeout; {
		time.Sleep(time.Millisecond) // the shim is passing on the last lines
	}
	return none{}, ctx.Err()
}

func (s *Server) ended(_ context.Context, of streamOf, _ []*os.File) (bool, error) {
	c, err := s.follow(of.ID)
	if errors.Is(err, fs.ErrNotExist) { // it has even been removed
		return true, nil
	}
	if err != nil {
		return false, err
	}
	hasEnded := func(s *stream) bool { return s.name == of.Stream && s.step() == noWriter }
	return slices.ContainsFunc(c.streams, hasEnded), nil
}

func (s *Server) forget(_ context.Context, id string, _ []*os.File) (none, error) {
	s.mu.Lock()
	c := s.containers[id]
	delete(s.containers, id)
	s.mu.Unlock()
	if c != nil {
		c.close()
	}
	return none{}, nil
}

func (s *Server) attach(_ context.Context, id string, pipes []*os.File) (none, error) {
	c, err := s.follow(id)
	if err == nil && len(pipes) != len(streams) {
		err = fmt.Errorf("got %d pipes for %d streams", len(pipes), len(streams))
	}
	for i, pipe := range pipes {
		if err == nil {
			c.streams[i].attach(pipe)
		} else {
			_ = pipe.Close()
		}
	}
	return none{}, err
}

// Package stdio carries what containers print to their logs, and to clients that are attached.
//
// A shim writes each stream to a FIFO. The [Server], in the relay, drains those. The [Client], in the agent, makes them
// and holds them open too, so that they keep their contents if a container ends while the relay is being restarted.
// A shim holds both ends of its FIFOs, so without a relay a container waits, and gets no SIGPIPE.
package stdio

import (
	"path/filepath"

	"berth/agent/internal/crilog"
	"berth/agent/internal/subprocess"
)

// A request names a container by its ID.
var (
	// followMethod has the relay drain a container's new FIFOs. A relay that starts finds them by itself.
	followMethod = subprocess.Method[string, none]("output.follow")
	// flushMethod returns when all that an exited container has printed is in its log.
	flushMethod  = subprocess.Method[string, none]("output.flush")
	forgetMethod = subprocess.Method[string, none]("output.forget")
	// attachMethod takes a pipe for each stream, and closes it when that ends.
	attachMethod = subprocess.Method[string, none]("output.attach")
	// endedMethod reports whether a stream has ended.
	endedMethod = subprocess.Method[streamOf, bool]("output.ended")
	// limitMethod has the relay read the limit's file again.
	limitMethod = subprocess.Method[none, none]("output.limit")
	// problemMethod waits until the reason why lines are dropped is another than the given one. It is "" if none are.
	problemMethod = subprocess.Method[string, string]("output.problem")
)

type none struct{}

// streamOf names one of a container's streams.
type streamOf struct {
	ID     string
	Stream crilog.Stream
}

var streams = []crilog.Stream{crilog.Stdout, crilog.Stderr}

// folder is in the relay's, and is all that a relay needs to take over from another, even one of an earlier release.
type folder string

func folderIn(relayDir string) folder { return folder(filepath.Join(relayDir, "output")) }

// limit has the size of a log, in decimal.
func (f folder) limit() string { return string(f) + ".limit" }

func (f folder) container(id string) string { return filepath.Join(string(f), id) }

// location has the container's crilog.Location, as JSON. It is made last.
func (f folder) location(id string) string { return filepath.Join(f.container(id), "log.json") }

func (f folder) fifo(id string, stream crilog.Stream) string {
	return filepath.Join(f.container(id), string(stream))
}

func (f folder) spool(id string, stream crilog.Stream) string { return f.fifo(id, stream) + ".spool" }

package printer

import (
	"bufio"
	"cmp"
	"errors"
	"io"
	"strings"
	"sync"

	"berth/specs"
)

// LogStream is one container's log, and what goes before each of its lines.
type LogStream struct {
	io.Reader
	Prefix string
}

// LogPrefix says whose a line is.
func LogPrefix(pod specs.Object, container string) string {
	return "[" + specs.Ref(pod) + "/" + container + "] "
}

// Logs prints streams in turn or all at once. Where there are several, no line runs into another.
func Logs(w io.Writer, streams []LogStream, atOnce bool) error {
	if len(streams) == 1 && streams[0].Prefix == "" {
		_, err := io.Copy(w, streams[0])
		return err
	}
	var failed error
	var printing sync.Mutex
	var reading sync.WaitGroup
	for _, stream := range streams {
		reading.Go(func() {
			lines := bufio.NewReader(stream)
			for err := error(nil); err == nil; {
				var line string
				line, err = lines.ReadString('\n')
				printing.Lock()
				if line != "" {
					write(w, stream.Prefix+strings.TrimSuffix(line, "\n")+"\n")
				}
				if !errors.Is(err, io.EOF) {
					failed = cmp.Or(failed, err)
				}
				printing.Unlock()
			}
		})
		if !atOnce {
			reading.Wait()
		}
	}
	reading.Wait()
	return failed
}

// Package pause is the program of a pod's pause container. Linking it makes the binary that program when it is
// started as Path.
package pause

import (
	"os"
	"os/signal"
	"syscall"
)

// Path is where a pause container has berth's binary.
const Path = "/pause"

// The program runs here and not from main, so that the binary's other packages are never initialized. That saves most
// of its memory.
func init() {
	if len(os.Args) == 1 && os.Args[0] == Path {
		run()
		os.Exit(0)
	}
}

// run waits for SIGTERM, which a shutdown sends. With SIGCHLD ignored, the kernel reaps the orphans that it inherits.
func run() {
	signal.Ignore()
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGTERM)
	<-stop
}

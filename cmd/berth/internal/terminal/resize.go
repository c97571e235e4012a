package terminal

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"golang.org/x/term"

	"berth/agent/pod"
)

// Sizes sends a terminal's size now and after each change, until ctx ends.
func Sizes(ctx context.Context, fd int) <-chan pod.Size {
	sizes, changed := make(chan pod.Size), make(chan os.Signal, 1)
	changed <- syscall.SIGWINCH
	signal.Notify(changed, syscall.SIGWINCH)
	go func() {
		defer signal.Stop(changed)
		for {
			select {
			case <-ctx.Done():
				return
			case <-changed:
			}
			if width, height, err := term.GetSize(fd); err == nil {
				select {
				case <-ctx.Done():
				case sizes <- pod.Size{Width: uint16(width), Height: uint16(height)}:
				}
			}
		}
	}()
	return sizes
}

package load

import (
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"testing"
	"time"
)

func TestOnlyALateCloseCountsAsClosedAfterTheDrain(t *testing.T) {
	const drain = 200 * time.Millisecond
	failure := func(err error) error { return &net.OpError{Op: "read", Err: os.NewSyscallError("read", err)} }
	for _, c := range []struct {
		Loss
		want bool
	}{
		{Loss{io.ErrUnexpectedEOF, drain}, true},
		{Loss{failure(syscall.ECONNRESET), time.Second}, true},
		{Loss{failure(syscall.ECONNRESET), drain - 1}, false},
		{Loss{failure(syscall.ECONNREFUSED), time.Second}, false},
		{Loss{failure(syscall.EHOSTUNREACH), time.Second}, false},
		{Loss{os.ErrDeadlineExceeded, timeout}, false},
		{Loss{errors.New("503 Service Unavailable"), time.Second}, false},
	} {
		if got := c.ClosedAfter(drain); got != c.want {
			t.Errorf("%v: got %v, want %v", c.Loss, got, c.want)
		}
	}
}

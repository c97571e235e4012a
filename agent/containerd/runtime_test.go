package containerd

import (
	"context"
	"errors"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"berth/agent/pod"
)

func TestATimeoutCountsWhicheverSideNoticesIt(t *testing.T) {
	for err, want := range map[error]bool{
		status.Error(codes.DeadlineExceeded, "context deadline exceeded"): true,
		status.Error(codes.Unknown, "context deadline exceeded"):          true,
		status.Error(codes.Unknown, "context deadline exceeded: unknown"): true,
		status.Error(codes.Unknown, "runc did not terminate"):             false,
	} {
		got := convertError(err)
		if errors.Is(got, context.DeadlineExceeded) != want || errors.Is(got, pod.ErrUnavailable) != want {
			t.Errorf("%v has become %v", err, got)
		}
	}
}

package diagnose

import (
	"context"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"berth/agent/client"
)

func TestTheListOfImagesIsNotWaitedForLong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		silent := client.New(func(context.Context) (net.Conn, error) {
			conn, _ := net.Pipe()
			return conn, nil
		})
		began := time.Now()
		images := NodeImages(t.Context(), silent)
		if waited := time.Since(began); len(images) > 0 || waited != time.Second {
			t.Errorf("got %v after %v", images, waited)
		}
	})
}

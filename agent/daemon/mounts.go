package daemon

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"go.uber.org/zap"

	"berth/internal/sleep"
)

const (
	// mountTimeout is a little more than the 90 s for which systemd waits for a device.
	mountTimeout    = 2 * time.Minute
	mountPollPeriod = 250 * time.Millisecond
)

// waitForMounts returns once systemd has mounted, or given up on, every disk that it is about to mount.
//
// A unit can be ordered after the mounts in fstab, except for those with "nofail", which is what a data disk
// on an unattended node has. A pod that started first would write to the folder that the disk then hides.
func waitForMounts(ctx context.Context, log *zap.Logger) {
	if os.Getenv("NOTIFY_SOCKET") == "" {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, mountTimeout)
	defer cancel()
	units := pendingMounts(ctx)
	if len(units) == 0 {
		return
	}
	log.Info("waiting for mounts", zap.Strings("units", units))
	notify(fmt.Sprintf("STATUS=waiting for mounts\nEXTEND_TIMEOUT_USEC=%d", (2 * mountTimeout).Microseconds()))
	for len(units) > 0 {
		if !sleep.For(ctx, mountPollPeriod) {
			log.Warn("no longer waiting for mounts", zap.Strings("units", units))
			return
		}
		units = pendingMounts(ctx)
	}
}

// pendingMounts lists the mount units that have a start job.
func pendingMounts(ctx context.Context) (units []string) {
	for job := range strings.Lines(systemctl(ctx, "list-jobs", "--no-legend", "--plain", "--full", "*.mount")) {
		if columns := strings.Fields(job); len(columns) > 2 && columns[2] == "start" { // JOB UNIT TYPE STATE
			units = append(units, columns[1])
		}
	}
	return units
}

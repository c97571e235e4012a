package metrics

import (
	"context"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"berth/agent/internal/diskusage"
	"berth/specs"
)

const (
	// A claim's size is kept for minClaimAge, or up to maxClaimAge if it took long to measure.
	minClaimAge = time.Minute
	maxClaimAge = 15 * time.Minute
	// claimsWait is how long a scrape waits for the measurements that it has started.
	claimsWait = 2 * time.Second
)

// claimSize is a claim's folder, and the file system that holds it.
type claimSize struct {
	used diskusage.Usage
	disk unix.Statfs_t
}

// claimSizes measures claims, only when scraped. Each has a goroutine of its own, so that a disk that hangs holds up
// neither a scrape nor another claim.
type claimSizes struct {
	mu     sync.Mutex
	claims map[types.UID]*measurement
}

type measurement struct {
	size    *claimSize // nil if it is not known
	running bool
	expires time.Time
}

// get returns the latest sizes of some claims' folders, and forgets all others.
func (c *claimSizes) get(folders map[types.UID]string) map[types.UID]claimSize {
	ctx, cancel := context.WithTimeout(context.Background(), claimsWait)
	defer cancel()
	for _, done := range c.refresh(folders) {
		select {
		case <-done:
		case <-ctx.Done():
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	sizes := map[types.UID]claimSize{}
	for uid, m := range c.claims {
		if m.size != nil {
			sizes[uid] = *m.size
		}
	}
	return sizes
}

// refresh starts the measurements that are due. It returns a channel for each, which is closed at its end.
func (c *claimSizes) refresh(folders map[types.UID]string) (started []chan struct{}) {
	c.mu.Lock()
	defer c.mu.Unlock()
	kept := map[types.UID]*measurement{}
	for uid, folder := range folders {
		m, known := c.claims[uid]
		if !known {
			m = &measurement{}
		}
		kept[uid] = m
		if m.running || time.Now().Before(m.expires) {
			continue
		}
		m.running = true
		done := make(chan struct{})
		started = append(started, done)
		go func() {
			defer close(done)
			c.measure(m, folder)
		}()
	}
	c.claims = kept
	return started
}

func (c *claimSizes) measure(m *measurement, folder string) {
	began := time.Now()
	size := &claimSize{}
	err := unix.Statfs(folder, &size.disk)
	if err == nil {
		size.used, err = diskusage.Of(context.Background(), folder+"/.") // the folder itself may be a symlink
	}
	if err != nil { // no series is better than a wrong one
		size = nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	*m = measurement{size: size, expires: time.Now().Add(diskusage.Pause(time.Since(began), minClaimAge, maxClaimAge))}
}

// collectClaims sends the sizes of the claims that have their data, under the kubelet's names.
func (c collector) collectClaims(top series) {
	records, _ := c.Store.List(specs.Claims, "")
	folders := map[types.UID]string{}
	for _, record := range records {
		if folder := c.folderOf(record.Object.(*corev1.PersistentVolumeClaim)); folder != "" {
			folders[record.Object.GetUID()] = folder
		}
	}
	sizes := c.claimSizes.get(folders)
	for _, record := range records {
		claim := record.Object
		if size, known := sizes[claim.GetUID()]; known {
			top.with("namespace", claim.GetNamespace()).with("persistentvolumeclaim", claim.GetName()).claim(size)
		}
	}
}

// folderOf returns "" for a claim that is not bound, or whose data is missing.
func (c collector) folderOf(claim *corev1.PersistentVolumeClaim) string {
	if c.ClaimsFolder == "" || claim.Status.Phase != corev1.ClaimBound || len(claim.Status.Conditions) > 0 {
		return ""
	}
	if claim.Spec.VolumeName == "" {
		return filepath.Join(c.ClaimsFolder, claim.Namespace, claim.Name)
	}
	if volume, ok := c.Store.Get(specs.Volumes.Key("", claim.Spec.VolumeName)); ok {
		return specs.FolderOf(volume.Object.(*corev1.PersistentVolume))
	}
	return ""
}

func (s series) claim(size claimSize) {
	block := float64(size.disk.Bsize)
	s.send("kubelet_volume_stats_used_bytes", float64(size.used.Bytes))
	s.send("kubelet_volume_stats_capacity_bytes", float64(size.disk.Blocks)*block)
	s.send("kubelet_volume_stats_available_bytes", float64(size.disk.Bavail)*block)
	s.send("kubelet_volume_stats_inodes_used", float64(size.used.Inodes))
	s.send("kubelet_volume_stats_inodes", float64(size.disk.Files))
	s.send("kubelet_volume_stats_inodes_free", float64(size.disk.Ffree))
}

package e2e

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
)

// bank is a PostgreSQL with its tables and its write-ahead log on two claims. It recovers only if both are from one moment.
const bank = `{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: bank}, spec: {selector: {matchLabels: {app: bank}},
	volumeClaimTemplates: [
		{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}},
		{metadata: {name: wal}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}],
	template: {metadata: {labels: {app: bank}}, spec: {securityContext: {runAsUser: 999, runAsGroup: 999},
		containers: [{name: postgres, image: "localhost/shop-postgres:v1", env: [{name: PGHOST, value: /tmp}],
			command: [sh, -ec, "[ -d /data/pg ] || initdb -D /data/pg -X /wal/pg --no-locale --no-sync; exec postgres -D /data/pg -k /tmp -F"],
			readinessProbe: {exec: {command: [pg_isready]}, periodSeconds: 1, timeoutSeconds: 20},
			volumeMounts: [{name: data, mountPath: /data}, {name: wal, mountPath: /wal}]}]}}}}`

const handoverVariable = "E2E_HANDOVER"

func (h *host) askBank(query string) string {
	h.Helper()
	return strings.TrimSpace(h.berth("exec", "bank-0", "--", "psql", "-Atc", query))
}

func (h *host) transfers() int {
	h.Helper()
	n, err := strconv.Atoi(h.askBank("select count(*) from pgbench_history"))
	h.must(err)
	return n
}

func TestABusyPostgresIsRestoredOnAnotherHost(t *testing.T) {
	const images = "../bin/example-images.tar"
	handover := os.Getenv(handoverVariable)
	if handover == "" {
		t.Parallel()
		if _, err := os.Stat(images); err != nil {
			t.Fatal("this test needs the example's images; 'make example-images' builds them")
		}
		variable := handoverVariable + "=" + t.TempDir()
		runOnNewHost(t, variable) // backs up
		runOnNewHost(t, variable) // restores
		return
	}
	onBareHost(t, func(h *host) {
		archive, committed := filepath.Join(handover, "node.tar"), filepath.Join(handover, "committed")
		text, err := os.ReadFile(committed)
		isSecond := err == nil
		if isSecond {
			h.contains(h.run("sh", "-c", `cat "$1" | "$0" restore -`, berthPath(), archive), "claim default/wal-bank-0 restored")
		}
		h.startContainerd()
		h.startAgent()
		h.importArchive(images)
		if isSecond {
			h.checkRestoredBank(string(text))
			return
		}

		h.deploy(bank)
		h.berth("exec", "bank-0", "--", "pgbench", "--initialize", "--quiet")
		h.berth("exec", "bank-0", "--", "sh", "-c", "pgbench --client=4 --rate=400 --time=300 >/dev/null 2>&1 </dev/null &")
		eventually(h, "transfers are made", func() bool { return h.transfers() > 50 }, true)
		before := h.transfers()
		h.berth("backup", "--data", archive)
		after := h.transfers()
		eventually(h, "transfers go on", func() bool { return h.transfers() > after }, true)
		h.contains(h.run("tar", "-tf", archive), "berth.db\n", "claims/default/data-bank-0/pg/PG_VERSION\n")

		// The pod outlives the agent, and would go on writing to the displaced folders.
		h.kill(h.agent)
		h.contains(h.refused("restore", archive), "nothing was changed", "still uses", "berth reset")
		h.must(os.WriteFile(committed, []byte(strconv.Itoa(before)), 0o600))
	})
}

func (h *host) checkRestoredBank(committed string) {
	eventually(h, "the database answers", func() bool {
		_, err := try("", berthPath(), "exec", "bank-0", "--", "pg_isready")
		return err == nil
	}, true)
	h.contains(h.berth("logs", "bank-0"), "automatic recovery in progress")
	equal(h, "it has what was committed before the backup", h.askBank("select count(*) >= "+committed+" from pgbench_history"), "t")
	const totals = `select sum(abalance) from pgbench_accounts union select sum(tbalance) from pgbench_tellers
		union select sum(bbalance) from pgbench_branches union select sum(delta) from pgbench_history`
	equal(h, "different totals in the books", h.askBank("select count(*) from ("+totals+") totals"), "1")
}

func TestARestoreFillsAVolumeOnADiskOfItsOwn(t *testing.T) {
	onHost(t, func(h *host) {
		disk, archive := filepath.Join(h.folder, "mnt"), filepath.Join(h.folder, "node.tar")
		mount := func(size string) {
			h.run("mount", "--mkdir", "-t", "tmpfs", "-o", "size="+size, "tmpfs", disk)
			h.must(os.Mkdir(filepath.Join(disk, "lost+found"), 0o700))
		}
		mount("1m")
		h.deploy("{apiVersion: v1, kind: PersistentVolume, metadata: {name: disk}, "+
			"spec: {accessModes: [ReadWriteOnce], capacity: {storage: 1Mi}, hostPath: {path: "+disk+"}}}", keptClaim,
			barePod("shop", `image: "localhost/demo:v1", volumeMounts: [{name: data, mountPath: /data}]`,
				"volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]"))
		orders := strings.Repeat("tea\n", 50_000)
		h.write("mnt/orders", orders)
		h.berth("backup", "--data", archive)
		h.berth("delete", "pod", "shop")
		h.kill(h.agent)

		h.contains(h.refused("restore", archive), "is a mount point")
		h.run("umount", disk)
		h.contains(h.refused("restore", archive), "nothing is mounted on "+disk)
		mount("64k")
		h.contains(h.refused("restore", archive), "no room")
		mount("1m")
		h.berth("restore", archive)
		equal(h, "the orders are back", h.run("cat", filepath.Join(disk, "orders")) == orders, true)
		h.startAgent()
		eventually(h, "running containers", func() int { return len(h.running()) }, 1)
	})
}

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
)

func TestAStatefulSetKeepsItsNamesAndData(t *testing.T) {
	onHost(t, func(h *host) {
		const peers = `{apiVersion: v1, kind: Service, metadata: {name: db},
			spec: {clusterIP: None, selector: {app: db}, publishNotReadyAddresses: true}}`
		database := fmt.Sprintf(`{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: db}, spec: {
			replicas: 2, serviceName: db, selector: {matchLabels: {app: db}},
			template: {metadata: {labels: {app: db}}, spec: {containers: [
				{name: app, image: "localhost/demo:v1", volumeMounts: [{name: data, mountPath: /data}], %s}]}},
			volumeClaimTemplates: [{metadata: {name: data},
				spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}}]}}`, httpProbe)
		dataOf := func(name string) string {
			return filepath.Join(fmt.Sprintf("/proc/%d/root", h.running()[idOf(h.pod(name))]), "data", "owner")
		}
		h.deploy(peers, database)
		for _, name := range []string{"db-0", "db-1"} {
			h.must(os.WriteFile(dataOf(name), []byte(name), 0o644))
		}
		fromPeer := func() string {
			answer, _ := tryGet(h.pod("db-1").Status.PodIP + ":8080/fetch?db-0.db:8080")
			return answer
		}
		eventually(h, "what db-0.db answers", fromPeer, "v1 db-0\n")

		h.berth("set", "image", "sts/db", "app=localhost/demo:v2")
		h.contains(h.berth("rollout", "status", "sts/db"), "partitioned roll out complete: 2 new pods")
		eventually(h, "what db-0.db answers", fromPeer, "v2 db-0\n")

		h.berth("delete", "sts", "db")
		h.deploy(database)
		for _, name := range []string{"db-0", "db-1"} {
			equal(h, "the data of "+name, h.getFrom(h.pod(name), "/read?/data/owner"), name)
		}
		h.awaitNoLeaks(2)
	})
}

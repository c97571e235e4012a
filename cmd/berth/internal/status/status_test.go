package status

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"berth/cmd/berth/internal/clitest"
	"berth/cmd/berth/internal/diagnose"
	"berth/specs"
)

func TestATimeFromBeforeTheClockWentBackIsNotRecent(t *testing.T) {
	for offset, want := range map[time.Duration]bool{-time.Minute: true, -2 * time.Hour: false, 50 * 365 * 24 * time.Hour: false} {
		if got := within(time.Hour, specs.Timestamp(time.Now().Add(offset))); got != want {
			t.Errorf("%v from now: got %v", offset, got)
		}
	}
}

func TestProblemsAndRows(t *testing.T) {
	clitest.OnNode(t, func(t *testing.T, node clitest.Node) {
		node.Apply(clitest.Web,
			`{apiVersion: v1, kind: Service, metadata: {name: typo, namespace: shop}, spec: {selector: {app: wbe}, ports: [{port: 80}]}}`,
			`{apiVersion: v1, kind: Pod, metadata: {name: slow}, spec: {containers: [{name: a, image: a, readinessProbe: {exec: {command: [ready]}}}]}}`)
		fetch := func() *Snapshot {
			snapshot, err := Fetch(t.Context(), node.Client)
			clitest.Must(t, err)
			return snapshot
		}
		const typo = "{service/typo -n shop no pod has its labels, app=wbe}"
		clitest.Equal(t, fmt.Sprint(fetch().Problems()), "["+typo+"]")
		time.Sleep(diagnose.SlowStart)
		clitest.Equal(t, fmt.Sprint(fetch().Problems()), "[{pod/slow Readiness probe failed: exit code 1 not ready} "+typo+"]")
		clitest.Equal(t, fmt.Sprint(fetch().workloadRows()[1:]), "[[default deploy/web 2/2 0 20Mi app:v1] [default po/slow 0/1 0 10Mi a]]")
	})
}

func TestATableIsCutToTheRoomThatIsLeft(t *testing.T) {
	var out strings.Builder
	p := &page{out: &out, room: 5}
	p.tables([]section{{[][]string{{"EMPTY"}}, ""}, {[][]string{{"NAME"}, {"a"}, {"b"}, {"c"}, {"d"}}, "berth get all"}})
	clitest.Equal(t, out.String(), "\nNAME\na\nb\nand 2 more; see 'berth get all'\n")
}

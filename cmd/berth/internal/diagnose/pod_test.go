package diagnose

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"berth/cmd/berth/internal/clitest"
	"berth/specs"
)

func TestPodProblems(t *testing.T) {
	for status, want := range map[string]string{
		`{phase: Succeeded}`: "",
		`{phase: Failed, reason: Evicted, message: It wrote too much.}`: "severe Evicted: It wrote too much.",
		`{phase: Unknown}`: "severe Unknown: containerd cannot say whether its containers run",
		`{containerStatuses: [{name: a, state: {waiting: {reason: ContainerCreating}}}]}`:                                              "",
		`{containerStatuses: [{name: a, state: {running: {}}}]}`:                                                                       "NotReady: container a runs, and is not ready",
		`{containerStatuses: [{name: a, state: {running: {}}}, {name: b, state: {waiting: {reason: ErrImagePull, message: denied}}}]}`: "severe ErrImagePull: denied",
		`{containerStatuses: [{name: a, restartCount: 2, state: {waiting: {reason: CrashLoopBackOff}},
			lastState: {terminated: {exitCode: 3, reason: Error}}}]}`: "severe CrashLoopBackOff: container a exited with code 3 (Error), after 2 restarts",
	} {
		got := ""
		if p := Pod(clitest.Object(t, specs.Pods, "status: "+status).(*corev1.Pod)); p != nil {
			got = p.Summary()
			if p.Severe {
				got = "severe " + got
			}
		}
		clitest.Equal(t, got, want)
	}
}

func TestAFaultKeepsItsIDDuringBackOff(t *testing.T) {
	clitest.Equal(t, (&Problem{container: "a", reason: "ImagePullBackOff"}).ID(), "a ErrImagePull")
}

func TestACloneSetWhosePodsAreRefusedIsBlocked(t *testing.T) {
	set := clitest.Object(t, specs.CloneSets, `status: {conditions: [{type: FailedScale, status: "True", message: full}]}`)
	if p := Blocked(set); p == nil || p.reason != "FailedScale" || p.detail != "full" {
		t.Errorf("the problem is %+v", p)
	}
}

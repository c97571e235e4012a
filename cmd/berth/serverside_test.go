package main

import (
	"net/http"
	"os"
	"strings"
	"testing/synctest"

	"berth/specs"
)

// checkServerSideApply applies a kind's sample on the server: over what berth apply stored, which is as an earlier
// release stored it, then as a new object.
func (s *sample) checkServerSideApply() {
	file, err := os.ReadFile(samplePath(s.kind))
	must(s.t, err)
	manifest := string(file)
	version := specs.VersionOf(specs.AsApplied(s.get()))
	apply := func(path, manifest string, want int) {
		s.t.Helper()
		code, body := s.request("PATCH", path, manifest, "Content-Type", "application/apply-patch+yaml")
		equal(s, "the answer to the apply, "+body, code, want)
		synctest.Wait()
	}
	before := s.get()
	equal(s, "the managers after berth apply", len(before.GetManagedFields()), 0)
	shown := s.berth("export")

	// Without force, a default inside a list that is not merged is a conflict, as in Kubernetes.
	apply(s.path(version)+"?fieldManager=helm&force=true", manifest, http.StatusOK)
	taken := s.get()
	equal(s, "the generation", taken.GetGeneration(), before.GetGeneration())
	equal(s, "the export", s.berth("export"), shown)
	equal(s, "whether get shows managedFields",
		strings.Contains(s.berth("get", s.ref, "-o", "yaml"), "managedFields"), false)
	s.prints("manager: kubectl-client-side-apply", "get", s.ref, "-o", "yaml", "--show-managed-fields")
	s.prints("kubectl-client-side-apply", "get", s.ref, "-o", "jsonpath={.metadata.managedFields[*].manager}")

	apply(s.path(version)+"?fieldManager=helm", manifest, http.StatusOK)
	s.prints(" unchanged\n", "apply", "-f", samplePath(s.kind))
	equal(s, "the diff", s.berth("diff", "-f", samplePath(s.kind)), "")
	equal(s, "the version after applies that change nothing", s.get().GetResourceVersion(), taken.GetResourceVersion())

	s.berth("delete", s.ref, "--timeout=5m")
	apply(s.path(version)+"?fieldManager=helm", manifest, http.StatusCreated)
	equal(s, "the version that is shown", specs.VersionOf(specs.AsApplied(s.get())), version)
}

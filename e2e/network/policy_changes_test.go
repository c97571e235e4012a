package network

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"berth/internal/netpolicy"
)

// policyTable has the table's sets and chains, in no order. Words are sorted within a set, and lines within a chain.
func (h *host) policyTable() string {
	listing := strings.TrimSuffix(strings.TrimSpace(h.sh("nft list table ip berth-policy")), "}")
	parts := strings.Split(listing[strings.Index(listing, "\n"):], "\n\n")
	for i, part := range parts {
		if strings.Contains(part, "\tchain ") {
			lines := strings.Split(strings.TrimSpace(part), "\n")
			slices.Sort(lines[1 : len(lines)-2]) // the last rule drops
			parts[i] = strings.Join(slices.Compact(lines), "\n")
		} else {
			parts[i] = strings.Join(slices.Sorted(strings.FieldsFuncSeq(part, isSeparator)), " ")
		}
	}
	slices.Sort(parts)
	return strings.Join(parts, "\n")
}

func TestAnEditedPolicyTableEqualsOneThatIsWrittenWhole(t *testing.T) {
	onHost(t, func(h *host) {
		w := h.emptyPolicyWorld()
		g := generator{rand.New(rand.NewPCG(1, 0)), w}
		for _, ip := range []string{"10.87.0.2", "10.87.0.3", "10.87.0.4"} {
			w.pods = append(w.pods, &peer{&machine{ip: ip}, g.pod()})
		}
		w.addPolicy("a", "podSelector: {matchLabels: {app: steady}}, ingress: [{ports: [{port: 4444}]}]")
		const steadyRules = "nft --handle list table ip berth-policy | grep 4444"
		for range 6 {
			w.enforce()
			steady := h.sh(steadyRules)
			for range 10 {
				w.addPolicy(pick(g, modelNamespaces...), g.policy())
				if i := 1 + g.IntN(5); i < len(w.policies) {
					w.policies = slices.Delete(w.policies, i, i+1)
				}
				w.namespaces = netpolicy.Namespaces{"a": g.labels()}
				w.change(pick(g, w.pods...), g.pod())
				w.enforce()
			}
			if got := h.sh(steadyRules); got != steady {
				h.Errorf("another policy's rules were written again:\n%s\n%s", steady, got)
			}
			edited := h.policyTable()
			must(h, w.table.Replace(nil, nil))
			w.enforce()
			if whole := h.policyTable(); edited != whole {
				h.Fatalf("after edits:\n%s\n\nwritten whole:\n%s", edited, whole)
			}
		}

		whole := h.policyTable()
		h.sh("nft insert rule ip berth-policy ingress-requests accept") // and nothing watches
		w.policies[0].Spec.Ingress[0].Ports[0].Port.IntVal = 5555
		w.enforce()
		if got := h.policyTable(); strings.Contains(got, "4444") || strings.Count(got, "accept") != strings.Count(whole, "accept") {
			h.Errorf("after a foreign rule and an edit:\n%s", got)
		}
	})
}

func BenchmarkPolicyChangeUnderPolicies(b *testing.B) {
	moveToThrowawayHost(b)
	for _, count := range []int{20, 200} {
		b.Run(fmt.Sprint(count, "-policies"), func(b *testing.B) {
			w := newHost(b).emptyPolicyWorld()
			for i := range count {
				w.addPolicy("a", fmt.Sprintf("podSelector: {matchLabels: {app: app%d}}, "+
					"ingress: [{from: [{podSelector: {matchLabels: {role: client}}}], ports: [{port: 80}]}]", i))
			}
			w.enforce()
			for i := 0; b.Loop(); i++ {
				w.policies[0].Spec.Ingress[0].Ports[0].Port.IntVal = int32(81 + i%2)
				w.enforce()
			}
		})
	}
}

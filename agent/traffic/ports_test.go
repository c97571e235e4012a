package traffic

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"pgregory.net/rapid"

	"berth/specs"
)

func podWanting(name string, wants ...port) *owner {
	p := specs.Pods.New()
	p.SetNamespace("default")
	p.SetName(name)
	return &owner{object: p, wants: wants}
}

// manyAddresses returns port 80 on n addresses in 10.network.0.0/16.
func manyAddresses(network byte, n int) (all []port) {
	for i := range n {
		all = append(all, portAt(netip.AddrFrom4([4]byte{10, network, byte(i >> 8), byte(i)}), corev1.ProtocolTCP, 80))
	}
	return all
}

// The model is a plain list of who has which port, oldest first.
func TestAPortGoesToTheFirstOwnerThatAsks(t *testing.T) {
	type claim struct {
		port
		by *owner
	}
	addresses := []netip.Addr{{}, netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("192.0.2.2")}
	anyPort := rapid.Custom(func(t *rapid.T) port {
		address := rapid.SampledFrom(addresses).Draw(t, "address")
		protocol := rapid.SampledFrom([]corev1.Protocol{corev1.ProtocolTCP, corev1.ProtocolUDP}).Draw(t, "protocol")
		return portAt(address, protocol, rapid.Int32Range(80, 81).Draw(t, "port"))
	})
	overlap := func(a, b port) bool {
		return a.number == b.number && (a.address == b.address || !a.address.IsValid() || !b.address.IsValid())
	}
	rapid.Check(t, func(t *rapid.T) {
		var owners []*owner
		for i := range 4 {
			owners = append(owners, podWanting(fmt.Sprint("p", i), rapid.SliceOfN(anyPort, 1, 4).Draw(t, "wants")...))
		}
		var model []claim
		ps := newPorts()
		for range 20 {
			o := owners[rapid.IntRange(0, len(owners)-1).Draw(t, "owner")]
			model = slices.DeleteFunc(model, func(c claim) bool { return c.by == o })
			if rapid.Bool().Draw(t, "release") {
				ps.release(o)
				continue
			}
			ps.assign(o)
			for _, p := range o.wants {
				want := ""
				if i := slices.IndexFunc(model, func(c claim) bool { return c.by != o && overlap(c.port, p) }); i >= 0 {
					want = p.heldBy(nameOf(model[i].by.object))
				} else {
					model = append(model, claim{p, o})
				}
				if got := o.denied[p]; got != want {
					t.Fatalf("%v: got %q, want %q", p, got, want)
				}
			}
			want := slices.ContainsFunc(model, func(c claim) bool { return c.address == addresses[1] })
			if got := ps.isTaken(addresses[1]); got != want {
				t.Fatalf("%s is taken: got %t, want %t", addresses[1], got, want)
			}
		}
	})
}

func TestAConflictCheckVisitsEachHolderOnce(t *testing.T) {
	ps := newPorts()
	many := podWanting("many", manyAddresses(0, 5000)...)
	ps.assign(many)
	for _, p := range []port{many.wants[4999], portAt(netip.Addr{}, corev1.ProtocolTCP, 80)} {
		visits := 0
		why := ps.conflict(p, podWanting("other"), func(*owner) bool {
			visits++
			return true
		})
		if why != "" || visits != 1 {
			t.Errorf("%v: got %q after %d visits, want no conflict after 1", p, why, visits)
		}
	}
}

func BenchmarkAssignManyAddressesOnOnePort(b *testing.B) {
	for _, n := range []int{1000, 4000, 16000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			ps := newPorts()
			ps.assign(podWanting("first", manyAddresses(0, n)...))
			second := podWanting("second", manyAddresses(1, n)...)
			for b.Loop() {
				ps.assign(second)
			}
		})
	}
}

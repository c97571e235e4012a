package traffic

import (
	"context"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"berth/agent/inputs"
	"berth/agent/pod"
	"berth/specs"
)

// names is what pods find the Services by besides DNS: variables, and lines of their hosts files. Those lines are for
// the pods of a release without DNS, whose programs may have read their resolv.conf only once.
type names struct {
	version uint64
	// These are by the namespace of the pods that get them, and are filled as needed.
	lines     map[string][]string
	variables map[string]*inputs.Shared
}

func (r *Router) invalidateNames() {
	r.names.variables = map[string]*inputs.Shared{}
	r.invalidateHosts()
}

func (r *Router) invalidateHosts() {
	r.names.version++
	r.names.lines = map[string][]string{}
	trySend(r.namesChanged)
}

// syncNames has a goroutine of its own, so that no rule waits for a thousand files.
func (r *Router) syncNames(ctx context.Context) {
	for {
		r.mu.Lock()
		members := r.withHosts.UnsortedList()
		r.mu.Unlock()
		for _, m := range members {
			r.publishNames(m)
		}
		select {
		case <-ctx.Done():
			return
		case <-r.namesChanged:
		}
	}
}

func (r *Router) publishNames(m *member) {
	m.hostsMu.Lock()
	defer m.hostsMu.Unlock()
	r.mu.Lock()
	p, version := m.Pod, r.names.version
	due := m.hostsVersion != version && r.withHosts.Has(m)
	r.mu.Unlock()
	if !due {
		return
	}
	err := catch(func() error { return r.Hosts.SetHosts(p.UID, r.linesFor(p.Namespace)) })
	if err != nil {
		r.node.Warn(p, "FailedHostsUpdate", err.Error())
		return
	}
	m.hostsVersion = version
}

// needsHosts reports whether a pod is to find the Services in its hosts file.
func (r *Router) needsHosts(p *corev1.Pod) bool {
	hosts, canTell := r.Hosts.(dnsHosts)
	startedWithDNS := r.Zone != "" && canTell && hosts.StartedWithDNS(p.UID)
	return specs.UsesClusterDNS(&p.Spec) && !startedWithDNS
}

func (r *Router) linesFor(namespace string) []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	lines, known := r.names.lines[namespace]
	if known {
		return lines
	}
	for _, key := range slices.SortedFunc(maps.Keys(r.services), specs.Key.Compare) {
		s := r.services[key]
		add := func(address, name string) {
			const format = "%s\t%[2]s.svc.cluster.local %[2]s.svc.cluster.local. %[2]s.svc %[2]s"
			line := fmt.Sprintf(format, address, name+"."+s.Namespace)
			if s.Namespace == namespace {
				line += " " + name
			}
			lines = append(lines, line)
		}
		if !s.headless() {
			if s.Spec.ClusterIP != "" {
				add(s.Spec.ClusterIP, s.Name)
			}
			continue
		}
		for _, m := range s.sortedMembers() {
			if !s.resolves(m.Endpoint) {
				continue
			}
			add(m.IP, s.Name)
			if hostname := s.hostnameOf(m.Pod); hostname != "" {
				add(m.IP, hostname+"."+s.Name)
			}
		}
	}
	r.names.lines[namespace] = lines
	return lines
}

// resolves reports whether a headless Service's names lead to a pod. With publishNotReadyAddresses they do until the
// pod has gone, so that its peers can reach it while it hands over.
func (s *service) resolves(e pod.Endpoint) bool {
	return s.serves(e) || e.IP != "" && s.Spec.PublishNotReadyAddresses
}

// Variables implements pod.Traffic. They are those of Docker's links, as Kubernetes gives them.
func (r *Router) Variables(p *corev1.Pod) *inputs.Shared {
	if !ptr.Deref(p.Spec.EnableServiceLinks, true) {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.names.variables[p.Namespace] == nil {
		var env inputs.Environment
		for _, key := range slices.SortedFunc(maps.Keys(r.services), specs.Key.Compare) {
			if s := r.services[key]; s.Namespace == p.Namespace && s.Spec.ClusterIP != "" && !s.headless() {
				r.catchFor(s.object, func() { setLinks(&env, s.Service) })
			}
		}
		r.names.variables[p.Namespace] = env.Share()
	}
	return r.names.variables[p.Namespace]
}

func setLinks(env *inputs.Environment, s *corev1.Service) {
	add := func(name, value string) { env.Set(strings.ToUpper(strings.ReplaceAll(s.Name+name, "-", "_")), value) }
	add("_SERVICE_HOST", s.Spec.ClusterIP)
	for i, p := range s.Spec.Ports {
		number, protocol := strconv.Itoa(int(p.Port)), strings.ToLower(string(p.Protocol))
		url := protocol + "://" + net.JoinHostPort(s.Spec.ClusterIP, number)
		prefix := "_PORT_" + number + "_" + protocol
		if i == 0 {
			add("_SERVICE_PORT", number)
			add("_PORT", url)
		}
		if p.Name != "" {
			add("_SERVICE_PORT_"+p.Name, number)
		}
		add(prefix, url)
		add(prefix+"_PROTO", protocol)
		add(prefix+"_PORT", number)
		add(prefix+"_ADDR", s.Spec.ClusterIP)
	}
}

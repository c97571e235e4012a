package route_test

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"berth/agent/internal/ingress/proxy"
	"berth/agent/internal/ingress/route"
	"berth/specs"
)

// node is some objects, and a real proxy for them. Each Service has a pod on loopback that tells what it has received.
type node struct {
	*testing.T
	records  []specs.Record
	options  route.Options
	compiler route.Compiler
	compiled route.Compiled
	proxy    *proxy.Proxy
	pods     map[string]proxy.Endpoint

	sent, patch, received proxy.State
}

// newNode begins with the Services a, b and c.
func newNode(t *testing.T, manifests ...string) *node {
	n := &node{T: t, pods: map[string]proxy.Endpoint{}, proxy: proxy.New(proxy.State{}, io.Discard)}
	n.apply(append(manifests, service("a"), service("b"), service("c"))...)
	return n
}

func (n *node) Get(key specs.Key) (specs.Record, bool) {
	i := slices.IndexFunc(n.records, func(r specs.Record) bool { return specs.KeyOf(r.Object) == key })
	if i < 0 {
		return specs.Record{}, false
	}
	return n.records[i], true
}

func (n *node) List(kind *specs.Kind, namespace string) []specs.Record {
	return slices.DeleteFunc(slices.Clone(n.records), func(r specs.Record) bool {
		return specs.KindOf(r.Object) != kind || namespace != "" && r.Object.GetNamespace() != namespace
	})
}

func (n *node) must(err error) {
	n.Helper()
	if err != nil {
		n.Fatal(err)
	}
}

func (n *node) apply(manifests ...string) {
	n.Helper()
	var reader specs.Reader
	reader.Read("test", strings.NewReader("---\n"+strings.Join(manifests, "\n---\n")))
	n.must(reader.Err())
	for _, manifest := range reader.Manifests {
		old, _ := n.Get(specs.KeyOf(manifest.Object))
		errs, _ := specs.Admit(manifest.Object, old.Object, 1)
		n.must(errs.ToAggregate())
		n.put(manifest.Object)
	}
	n.compile()
}

func (n *node) put(obj specs.Object) {
	for i, record := range n.records {
		if specs.KeyOf(record.Object) == specs.KeyOf(obj) {
			n.records[i].Object = obj
			return
		}
	}
	n.records = append(n.records, specs.Record{Object: obj, Marks: specs.Marks{Sequence: uint64(len(n.records))}})
}

func (n *node) object(kind *specs.Kind, name string) specs.Object {
	record, _ := n.Get(kind.Key("default", name))
	return record.Object
}

func (n *node) compile() {
	n.Helper()
	n.compiled = n.compiler.Compile(n, n.options)
	state := proxy.State{Settings: proxy.Settings{MaxConnections: 100}, Table: n.compiled.Table}
	for _, backend := range state.Table.Backends() {
		state.Backends = append(state.Backends, proxy.Backend{Backend: backend, Endpoints: n.podsOf(backend.Service)})
	}
	n.patch = proxy.State{}
	n.must(json.Unmarshal([]byte(n.encode(state.PatchFrom(n.sent))), &n.patch))
	n.sent = state
	for range 2 {
		n.received = n.received.Patched(n.patch)
		n.equal("the patched state", n.encode(n.received), n.encode(state))
	}
	n.proxy.Update(n.received)
}

func (n *node) encode(value any) string {
	data, err := json.Marshal(value)
	n.must(err)
	return string(data)
}

// edit returns a copy of an object, which takes its place without admission.
func (n *node) edit(kind *specs.Kind, name string) specs.Object {
	copied := specs.Copy(n.object(kind, name))
	n.put(copied)
	return copied
}

// podsOf gives the Service "none" no pod, and "many" three.
func (n *node) podsOf(service string) (endpoints []proxy.Endpoint) {
	names, ok := map[string][]string{"none": nil, "many": {"many-0", "many-1", "many-2"}}[service]
	if !ok {
		names = []string{service}
	}
	for _, name := range names {
		if _, ok := n.pods[name]; !ok {
			server := httptest.NewServer(pod(name))
			n.Cleanup(server.Close)
			n.pods[name] = proxy.Endpoint{Pod: name, Address: server.Listener.Addr().(*net.TCPAddr).AddrPort()}
		}
		endpoints = append(endpoints, n.pods[name])
	}
	return endpoints
}

// pod answers with its name and the request's target. It returns the request's headers, each with "Got-" before it.
func pod(name string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/hang" {
			<-r.Context().Done()
		}
		for key, values := range r.Header {
			w.Header()["Got-"+key] = values
		}
		w.Header().Set("Got-Host", r.Host)
		w.Header().Set("Got-Method", r.Method)
		w.Header().Set("Server", "pod")
		_, _ = fmt.Fprint(w, name, " ", r.RequestURI)
	}
}

// send takes "[METHOD ][https://]HOST/PATH", and then lines of the header, all parted by " | ".
// The line "From" sets the client's address.
func (n *node) send(text string) *httptest.ResponseRecorder {
	n.Helper()
	lines := strings.Split(text, " | ")
	words := append([]string{"GET"}, strings.Fields(lines[0])...)
	method, url := words[len(words)-2], words[len(words)-1]
	url, isSecure := strings.CutPrefix(url, "https://")
	host, target, _ := strings.Cut(url, "/")
	lines[0] = fmt.Sprintf("%s /%s HTTP/1.1\r\nHost: %s", method, target, host)
	request, err := http.ReadRequest(bufio.NewReader(strings.NewReader(strings.Join(lines, "\r\n") + "\r\n\r\n")))
	n.must(err)
	client := netip.MustParseAddr(cmp.Or(request.Header.Get("From"), "192.0.2.1"))
	request.RemoteAddr = netip.AddrPortFrom(client, 1234).String()
	if isSecure {
		request.TLS = httptest.NewRequest("GET", "https://any/", nil).TLS
	}
	response := httptest.NewRecorder()
	n.proxy.ServeHTTP(response, request.WithContext(n.Context()))
	return response
}

// want takes lines of "REQUEST -> ANSWER". The answer is a pod's name and what target it got, or a status and its
// location. Its second word may be left out. After it, each parted by " | ", come headers that it must have.
func (n *node) want(cases string) {
	n.Helper()
	for line := range strings.Lines(strings.TrimSpace(cases)) {
		request, answer, _ := strings.Cut(strings.TrimSpace(line), " -> ")
		wanted := strings.Split(answer, " | ")
		response := n.send(request)
		got := []string{fmt.Sprint(response.Code, " ", response.Header().Get("Location"))}
		if response.Code == http.StatusOK {
			got[0] = response.Body.String()
		}
		if !strings.Contains(wanted[0], " ") {
			got[0], _, _ = strings.Cut(got[0], " ")
		}
		for _, header := range wanted[1:] {
			name, _, _ := strings.Cut(header, ":")
			got = append(got, strings.TrimSpace(name+": "+strings.Join(response.Header().Values(name), ",")))
		}
		if !slices.Equal(got, wanted) {
			n.Errorf("%s: got %q, want %q", request, got, wanted)
		}
	}
}

func (n *node) count(request string, times int) map[string]int {
	answers := map[string]int{}
	for range times {
		first, _, _ := strings.Cut(n.send(request).Body.String(), " ")
		answers[first]++
	}
	return answers
}

// wantProblems takes a part of each problem.
func (n *node) wantProblems(parts ...string) {
	n.Helper()
	if !slices.EqualFunc(n.compiled.Problems, parts, strings.Contains) {
		n.Errorf("got the problems %q, want %q", n.compiled.Problems, parts)
	}
}

func (n *node) equal(what string, got any, want string) {
	n.Helper()
	if fmt.Sprint(got) != want {
		n.Errorf("%s: got %v, want %s", what, got, want)
	}
}

// manifest takes a name such as "web" or "shop/web". In annotations, "n/" stands for ingress-nginx's prefix.
func manifest(kind *specs.Kind, name, annotations, rest string) string {
	namespace, name, ok := strings.Cut(name, "/")
	if !ok {
		namespace, name = "default", namespace
	}
	annotations = strings.Join(strings.Fields(annotations), " ")
	annotations = strings.ReplaceAll(" "+annotations, " n/", " nginx.ingress.kubernetes.io/")
	return fmt.Sprintf("{apiVersion: %s, kind: %s, metadata: {namespace: %s, name: %s, annotations: {%s}}, %s}",
		kind.APIVersion(), kind.Kind, namespace, name, annotations, rest)
}

func service(name string) string {
	return manifest(specs.Services, name, "", "spec: {selector: {a: b}, ports: [{name: web, port: 80}]}")
}

func ingress(name, annotations, spec string) string {
	return manifest(specs.Ingresses, name, annotations, "spec: {"+spec+"}")
}

// rules takes "HOST TYPE PATH SERVICE" for each. The host "-" is any host.
func rules(lines ...string) string {
	for i, line := range lines {
		w := strings.Fields(line)
		lines[i] = fmt.Sprintf("{host: %q, http: {paths: [{pathType: %s, path: %q, backend: %s}]}}",
			strings.TrimPrefix(w[0], "-"), strings.Replace(w[1], "Specific", "ImplementationSpecific", 1), w[2], to(w[3]))
	}
	return "rules: [" + strings.Join(lines, ", ") + "]"
}

func to(service string) string { return "{service: {name: " + service + ", port: {number: 80}}}" }

package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"berth/internal/load"
)

// guide is docs/run-an-application.md: for each heading, the blocks of commands that have not been run yet.
type guide struct {
	h        *host
	sections map[string][]string
}

// openGuide moves to a folder that stands for a checkout, with a home of its own.
func (h *host) openGuide() guide {
	checkout, err := filepath.Abs("..")
	h.must(err)
	text, err := os.ReadFile("../docs/run-an-application.md")
	h.must(err)
	if _, err := os.Stat("../bin/example-images.tar"); err != nil {
		h.Fatal("this test needs the example's images; 'make example-images' builds them")
	}
	g := guide{h: h, sections: map[string][]string{}}
	for section := range strings.SplitSeq(string(text), "\n## ") {
		heading, _, _ := strings.Cut(section, "\n")
		for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(section, -1) {
			g.sections[heading] = append(g.sections[heading], block[1])
		}
	}
	h.Chdir(h.TempDir())
	h.must(errors.Join(os.Symlink(checkout+"/bin", "bin"), os.Symlink(checkout+"/examples", "examples")))
	h.Setenv("PATH", buildDir+":"+os.Getenv("PATH"))
	h.Setenv("HOME", h.folder)
	h.Setenv("KUBECONFIG", filepath.Join(h.folder, "kubeconfig"))
	h.Setenv("no_proxy", "*")
	return g
}

// follow runs the next block under a heading, which must warn of nothing, and returns its output.
func (g guide) follow(heading string) string {
	g.h.Helper()
	block := g.sections[heading][0]
	g.sections[heading] = g.sections[heading][1:]
	output, err := exec.CommandContext(g.h.Context(), "bash", "-euo", "pipefail", "-c", block).CombinedOutput()
	if err != nil || strings.Contains(string(output), "Warning") {
		g.h.Fatalf("%s: %v\n%s\n%s", heading, err, output, g.h.berth("status"))
	}
	return string(output)
}

// shopClient asks the shop over HTTPS, on a new connection each time, so that nothing is ever retried.
type shopClient struct{ config *tls.Config }

func (c shopClient) get(path string) string {
	conn, err := tls.Dial("tcp", "127.0.0.1:443", c.config)
	if err != nil {
		return err.Error()
	}
	defer func() { _ = conn.Close() }()
	_ = conn.SetDeadline(time.Now().Add(waitTimeout))
	request, _ := http.NewRequest(http.MethodGet, "https://shop.test"+path, nil)
	body, err := load.RoundTrip(conn, request)
	if err != nil {
		return err.Error()
	}
	return body
}

// answersDuring returns each distinct answer or error that the front page gives from before a change until its end.
func (c shopClient) answersDuring(change func()) []string {
	answers := map[string]bool{c.get("/"): true}
	var stop atomic.Bool
	var asking sync.WaitGroup
	asking.Go(func() {
		for ; !stop.Load(); time.Sleep(10 * time.Millisecond) {
			answers[c.get("/")] = true
		}
	})
	defer stop.Store(true)
	change()
	stop.Store(true)
	asking.Wait()
	answers[c.get("/")] = true
	return slices.Sorted(maps.Keys(answers))
}

func TestTheGuideRunsAnApplication(t *testing.T) {
	if _, err := exec.LookPath("helm"); err != nil {
		t.Skip("helm is not on PATH")
	}
	onHost(t, func(h *host) {
		g := h.openGuide()
		g.follow("Install")
		shop := shopClient{&tls.Config{ServerName: "shop.test", RootCAs: x509.NewCertPool()}}
		shop.config.RootCAs.AppendCertsFromPEM([]byte(h.berth("ca")))
		eventually(h, "the page", func() string { return shop.get("/") }, "Welcome\n") // Helm waits for no Ingress
		h.contains(g.follow("Visit"), "Welcome\n", "INSERT 0 1\n")
		products := func() string { return shop.get("/products.csv") }
		eventually(h, "the products", products, "name\ntea\n")
		database := idOf(h.pod("shop-db-0"))
		h.apply(barePod("stranger", `image: "localhost/shop-postgres:v1",
			command: [pg_isready, --timeout=2, --host, `+h.pod("shop-db-0").Status.PodIP+`]`, "restartPolicy: Never"))

		underLoad := func(heading string) (output string) {
			answers := shop.answersDuring(func() {
				output = g.follow(heading)
				eventually(h, "web pods", func() int { return len(h.pods("-l", "app=shop-web")) }, 2)
			})
			equal(h, heading+": the answers", answers, []string{"Hello\n", "Welcome\n"})
			return output
		}
		h.contains(underLoad("Upgrade"), "ALTER TABLE\n")
		equal(h, "the page after the upgrade", shop.get("/"), "Hello\n")
		eventually(h, "the products after the migration", products, "name,stock\ntea,0\n")
		h.berth("wait", "pod/stranger", "--for=jsonpath={.status.phase}=Failed", "--timeout", waitTimeout.String())
		h.contains(h.berth("logs", "stranger"), "no response")
		h.berth("delete", "pod/stranger")

		g.follow("Back up")
		h.contains(h.run("cat", "shop.sql"), "\ntea\t0\n")
		h.copyToAndFrom("shop-db-0")
		forward := h.spawn(berthPath(), "port-forward", "service/shop-web", "8000:http")
		eventually(h, "the page through a forwarded port", func() string {
			page, _ := tryGet("127.0.0.1:8000/")
			return page
		}, "Hello\n")
		h.kill(forward)

		h.contains(underLoad("Roll back"), "localhost/shop-nginx:v1")
		equal(h, "the page after the rollback", shop.get("/"), "Welcome\n")
		equal(h, "the database's container", idOf(h.pod("shop-db-0")), database)

		h.contains(g.follow("Uninstall"), "data-shop-db-0", "shop-backups")
		equal(h, "what is left", h.berth("get", "deploy,sts,cj,svc,ing,netpol,cm", "-o", "name"), "")
		h.contains(g.follow("Uninstall"), "name,stock\ntea,0\n")

		g.follow("Delete the data")
		h.awaitPods()
		equal(h, "claims", h.berth("get", "pvc", "-o", "name"), "")
		for heading, blocks := range g.sections {
			equal(h, fmt.Sprintf("blocks of %q that were not run", heading), len(blocks), 0)
		}
	})
}

// copyToAndFrom takes a folder through the tar of a pod's container.
func (h *host) copyToAndFrom(pod string) {
	h.berth("cp", "examples/shop", pod+":/tmp")
	h.berth("cp", "--no-preserve", "shop.sql", "default/"+pod+":/tmp/shop/dump.sql")
	h.berth("cp", pod+":/tmp/shop", "copy")
	h.run("cmp", "shop.sql", "copy/dump.sql")
	h.run("diff", "-r", "--exclude=dump.sql", "examples/shop", "copy")
	h.contains(h.refused("cp", pod+":/absent", "absent"), "No such file", "tar in the container has exited")
}

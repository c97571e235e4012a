// Bench prints the tables of docs/performance.md: bench [-repeats N] [PART...]
//
// "make bench" and "make compare" run it from the project's root. Each part gets a throwaway host of its own.
package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"
)

var (
	repeats = flag.Int("repeats", 1, "how often compare measures each time")
	inside  = flag.Bool("inside", false, "run one part here, on a throwaway host")
)

var defaultParts = []string{"floor", "growth", "fake", "objects", "churn", "month"}

var parts = map[string]func(context.Context){
	"floor":   floor,
	"growth":  growth,
	"fake":    fakeGrowth,
	"objects": objectGrowth,
	"churn":   churn,
	"month":   month,
	// These are the columns of compare.
	"runc":       func(ctx context.Context) { measurePeer(ctx, startBerthWith("runc")) },
	"crun":       func(ctx context.Context) { measurePeer(ctx, startBerthWith("crun")) },
	"kubernetes": func(ctx context.Context) { measurePeer(ctx, startKubernetes) },
}

func main() {
	log.SetFlags(0)
	flag.Parse()
	if *inside && os.Getenv("BERTH_HOST_DIR") != "" {
		parts[flag.Arg(0)](context.Background())
		return
	}
	names := flag.Args()
	if len(names) == 0 {
		names = defaultParts
	}
	for _, name := range names {
		switch {
		case name == "compare":
			compare()
		case parts[name] != nil:
			fmt.Printf("%s\n", onThrowawayHost(name))
		default:
			log.Fatalf("there is no part %q; choose among %s", name, strings.Join(defaultParts, ", "))
		}
	}
}

// onThrowawayHost runs a part, and returns what it has printed.
func onThrowawayHost(part string) []byte {
	self := check(os.Executable())
	cmd := exec.Command("scripts/throwaway-host.sh", self, "-inside", fmt.Sprint("-repeats=", *repeats), part)
	cmd.Stderr = os.Stderr
	output, err := cmd.Output()
	if err != nil {
		log.Fatalf("%s%s: %v", output, part, err)
	}
	return output
}

// must ends the run, and with it the host and all that is on it.
func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// check is must for a call that also returns a value.
func check[T any](value T, err error) T {
	must(err)
	return value
}

func timed(work func()) time.Duration {
	began := time.Now()
	work()
	return time.Since(began)
}

func median[T cmp.Ordered](samples []T) T {
	return slices.Sorted(slices.Values(samples))[len(samples)/2]
}

// await polls at a twentieth of the time elapsed, so that polling costs little and adds little error.
func await(what string, done func() bool) {
	began := time.Now()
	for !done() {
		elapsed := time.Since(began)
		if elapsed > 5*time.Minute {
			log.Fatal("gave up waiting for ", what)
		}
		time.Sleep(min(max(elapsed/20, 100*time.Microsecond), 20*time.Millisecond))
	}
}

// printHeader begins a Markdown table.
func printHeader(columns ...string) {
	fmt.Printf("| %s |\n|%s\n", strings.Join(columns, " | "), strings.Repeat("---|", len(columns)))
}

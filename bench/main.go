// Bench measures berth against containerd alone, and against itself on a larger node: bench [PART...]
//
// The parts are floor, growth, fake and churn. "make bench" runs it from the project's root, on a throwaway host.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"slices"
	"time"
)

func main() {
	log.SetFlags(0)
	if os.Getenv("BERTH_HOST_DIR") == "" {
		log.Fatal("run this with make bench")
	}
	type part struct {
		name string
		run  func(context.Context)
	}
	for _, p := range []part{{"floor", floor}, {"growth", growth}, {"fake", fakeGrowth}, {"churn", churn}} {
		if len(os.Args) == 1 || slices.Contains(os.Args[1:], p.name) {
			p.run(context.Background())
			fmt.Println()
		}
	}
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

func median(samples []time.Duration) time.Duration {
	return slices.Sorted(slices.Values(samples))[len(samples)/2].Round(10 * time.Microsecond)
}

// await polls at a twentieth of the time elapsed, so that polling costs little and adds little error.
func await(what string, done func() bool) {
	began := time.Now()
	for !done() {
		elapsed := time.Since(began)
		if elapsed > 10*time.Minute {
			log.Fatal("gave up waiting for ", what)
		}
		time.Sleep(min(max(elapsed/20, 100*time.Microsecond), 20*time.Millisecond))
	}
}

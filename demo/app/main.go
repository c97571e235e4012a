// App is the program in the demo's and the tests' images, which have nothing else in them.
//
//	app                 serve HTTP on $PORT or 8080; /ready fails if $BROKEN is set or /tmp/unready exists
//	app exists PATH     succeed if PATH exists
//	app exit CODE       print a line and exit
//	app sleep           ignore every signal, but print it
package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"
	"time"
)

func main() {
	log.SetFlags(0)
	switch args := append(os.Args[1:], "", ""); args[0] {
	case "exists":
		if _, err := os.Stat(args[1]); err != nil {
			log.Fatal(err)
		}
	case "exit":
		code, _ := strconv.Atoi(args[1])
		log.Println("exiting with", code)
		os.Exit(code)
	case "sleep":
		signals := make(chan os.Signal, 8)
		signal.Notify(signals, syscall.SIGTERM, syscall.SIGUSR1)
		log.Println("sleeping")
		for received := range signals {
			log.Println("got", received)
		}
	default:
		serve()
	}
}

func serve() {
	version := os.Getenv("VERSION")
	host, _ := os.Hostname()
	route := func(path string, answer func(query string) (string, error)) {
		http.HandleFunc(path, func(w http.ResponseWriter, r *http.Request) {
			text, err := answer(r.URL.RawQuery)
			if err != nil {
				http.Error(w, err.Error(), http.StatusServiceUnavailable)
				return
			}
			_, _ = io.WriteString(w, text)
		})
	}
	route("/", func(string) (string, error) { return version + " " + host + "\n", nil })
	route("/ready", func(string) (string, error) {
		if _, err := os.Stat("/tmp/unready"); err == nil || os.Getenv("BROKEN") != "" {
			return "", fmt.Errorf("%s is not ready", version)
		}
		return "ok\n", nil
	})
	// The rest let a test look at the container from inside.
	route("/read", func(path string) (string, error) {
		text, err := os.ReadFile(path)
		return string(text), err
	})
	route("/link", os.Readlink)
	route("/touch", func(path string) (string, error) { return "", os.WriteFile(path, nil, 0o644) })
	route("/log", func(line string) (string, error) { return "", log.Output(1, line) })
	route("/fetch", fetch)

	stopping, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	server := &http.Server{Addr: ":" + cmp.Or(os.Getenv("PORT"), "8080"), ReadHeaderTimeout: time.Minute}
	go func() {
		<-stopping.Done()
		_ = server.Close()
	}()
	fmt.Println(version, "started")
	if err := server.ListenAndServe(); stopping.Err() == nil {
		log.Println(err)
	}
}

func fetch(address string) (string, error) {
	response, err := (&http.Client{Timeout: 2 * time.Second}).Get("http://" + address)
	if err != nil {
		return "", err
	}
	defer func() { _ = response.Body.Close() }()
	var text strings.Builder
	_, err = io.Copy(&text, response.Body)
	return text.String(), err
}

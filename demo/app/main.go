// App is the program in the demo's and the tests' images, which have nothing else in them.
//
//	app                 serve HTTP on $PORT or 8080; /ready fails if $BROKEN is set or /tmp or /dev/shm has "unready"
//	app exists PATH     succeed if PATH exists
//	app exit CODE       print a line and exit
//	app sleep           ignore every signal, but print it
//	app write PATH TEXT append a line to a file
//	app own PATH        lock a file, append the host name and the time, and serve; append "shared" if it is locked
//	app cat             copy the input to the output
//	app size            print the terminal's size for each line of input
//	app count N         print the numbers up to N, and sleep
//	app tick            print the next number every 10 ms
//	app hog             use ever more memory
//	app unreachable URL succeed if a request fails
//	app get URL [HOST]  print the answer to one request
//	app load URL [HOST] send requests until SIGTERM, and print how many were lost
//	app fill PATH       write a file of 2 MiB, and serve
//	app nest N          wait for a chain of N descendants, of which the last sleeps
package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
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

	"golang.org/x/sys/unix"

	"berth/internal/load"
)

func main() {
	log.SetFlags(0)
	args := append(os.Args[1:], "", "", "")
	number, _ := strconv.Atoi(args[1])
	var err error
	switch args[0] {
	case "exists":
		_, err = os.Stat(args[1])
	case "exit":
		log.Println("exiting with", number)
		os.Exit(number)
	case "sleep":
		sleep()
	case "write":
		err = appendLine(args[1], args[2])
	case "own":
		err = serveLocked(args[1])
	case "cat":
		_, err = io.Copy(os.Stdout, os.Stdin)
	case "size":
		err = printSizes()
	case "count":
		for n := range number {
			fmt.Println(n + 1)
		}
		sleep()
	case "tick":
		for n := 1; ; n++ {
			fmt.Println(n)
			time.Sleep(10 * time.Millisecond)
		}
	case "hog":
		for memory := []byte{1}; len(memory) < 1<<30; {
			memory = append(memory, memory...)
		}
	case "unreachable":
		if _, failure := fetch(args[1]); failure == nil {
			log.Fatal(args[1], " answered")
		}
	case "get":
		err = get(args[1], args[2])
	case "fill":
		err = fillAndServe(args[1])
	case "nest":
		err = nest(number)
	case "load":
		sendLoad(args[1], args[2])
	default:
		serve()
	}
	if err != nil {
		log.Fatal(err)
	}
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func sleep() {
	signals := make(chan os.Signal, 8)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGUSR1)
	log.Println("sleeping")
	for received := range signals {
		log.Println("got", received)
	}
}

func appendLine(path, line string) error {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o644)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(file, line)
	return errors.Join(err, file.Close())
}

func serveLocked(path string) error {
	host, _ := os.Hostname()
	lock, err := unix.Open(path, unix.O_CREAT|unix.O_RDONLY, 0o644) // held until the process ends
	if err != nil {
		return err
	}
	if unix.Flock(lock, unix.LOCK_EX|unix.LOCK_NB) != nil {
		host = "shared"
	}
	if err := appendLine(path, fmt.Sprint(host, " ", time.Now().UnixNano())); err != nil {
		return err
	}
	serve()
	return nil
}

func printSizes() error {
	for input := bufio.NewScanner(os.Stdin); input.Scan() && input.Text() != ""; {
		size, err := unix.IoctlGetWinsize(0, unix.TIOCGWINSZ)
		if err != nil {
			return err
		}
		fmt.Printf("%dx%d\n", size.Col, size.Row)
	}
	return nil
}

func get(url, host string) error {
	request, err := http.NewRequest(http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	request.Host = host
	response, err := (&http.Transport{}).RoundTrip(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	_, err = io.Copy(os.Stdout, response.Body)
	if response.StatusCode != http.StatusOK {
		return errors.New(response.Status)
	}
	return err
}

func sendLoad(url, host string) {
	stopping, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	running := load.StartAs(host, url, 2, 5*time.Millisecond)
	<-stopping.Done()
	sent, lost := running.Stop()
	fmt.Printf("%d requests were sent, and %d were lost\n", sent, len(lost))
	if len(lost) > 0 {
		log.Fatal(lost[0])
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
		if exists("/tmp/unready") || exists("/dev/shm/unready") || os.Getenv("BROKEN") != "" {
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
	route("/open", func(path string) (string, error) {
		file, err := os.Open(path)
		if err != nil {
			return "", err
		}
		return "", file.Close()
	})
	route("/fetch", fetch)
	route("/sleep", func(length string) (string, error) {
		pause, err := time.ParseDuration(length)
		time.Sleep(pause)
		return version + " " + host + "\n", err
	})
	http.HandleFunc("/upload", func(w http.ResponseWriter, r *http.Request) {
		size, _ := io.Copy(io.Discard, r.Body)
		_, _ = fmt.Fprint(w, size)
	})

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

// fetch makes a new connection each time, since that is what tests of DNS, Services and policies ask about.
func fetch(address string) (string, error) {
	client := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: 2 * time.Second}
	response, err := client.Get("http://" + address)
	if err != nil {
		return "", err
	}
	defer func() { _ = response.Body.Close() }()
	var text strings.Builder
	_, err = io.Copy(&text, response.Body)
	return text.String(), err
}

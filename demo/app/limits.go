package main

import (
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"syscall"
)

func fillAndServe(path string) error {
	data := make([]byte, 2<<20)
	_, _ = rand.Read(data) // which no file system compresses
	if err := os.WriteFile(path, data, 0o644); err != nil {
		return err
	}
	serve()
	return nil
}

// nest waits for a chain of descendants, of which the last sleeps in a session of its own.
func nest(depth int) error {
	if depth <= 0 {
		sleep()
	}
	child := exec.Command("/bin/app", "nest", fmt.Sprint(depth-1))
	child.Stderr = os.Stderr
	child.SysProcAttr = &syscall.SysProcAttr{Setsid: depth == 1}
	return child.Run()
}

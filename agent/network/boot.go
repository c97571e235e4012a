package network

import (
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// bootID is as much of the kernel's ID for this boot as fits a link's name, the only kind of text that a set can hold.
var bootID = sync.OnceValue(func() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return string(id[:min(len(id), unix.IFNAMSIZ-1)])
})

func (e elements) addBoot() { e[element{set: bootSet, key: packName(bootID())}] = true }

// fromAnotherBoot reports whether these are the elements of a saved ruleset that was loaded after a reboot. Its
// endpoints' addresses will go to other pods, and it no longer tells who turned forwarding on.
func (e elements) fromAnotherBoot() bool {
	for one := range e {
		if one.set == bootSet && one.key != packName(bootID()) {
			return true
		}
	}
	return false
}

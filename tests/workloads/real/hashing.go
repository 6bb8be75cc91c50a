// Hashes and allocates in a goroutine that keeps its thread.
package main

import (
	"crypto/sha256"
	"fmt"
	"os"
	"runtime"
)

var kept []byte

//go:noinline
func digest() {
	kept = make([]byte, 1<<16)
	for turn := range 10 {
		kept[turn] = sha256.Sum256(kept)[0]
	}
}

func work(done chan bool) {
	runtime.LockOSThread()
	os.WriteFile("/proc/thread-self/comm", []byte("hot"), 0)
	for range 1500 {
		digest()
	}
	os.WriteFile("/proc/thread-self/comm", []byte("done"), 0)
	var nanoseconds float64
	times, _ := os.ReadFile("/proc/thread-self/schedstat")
	fmt.Sscan(string(times), &nanoseconds)
	fmt.Println("cpu", nanoseconds/1e9)
	done <- true
}

func main() {
	done := make(chan bool)
	go work(done)
	<-done
}

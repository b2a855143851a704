//go:build !linux

package beehive

import (
	"sync"
	"time"
)

var clock = struct {
	sync.Mutex
	read    time.Time
	elapsed time.Duration
}{read: time.Now()}

// now counts the time for which the host was suspended, which only the wall clock shows.
func now() time.Duration {
	clock.Lock()
	defer clock.Unlock()
	t := time.Now()
	step := t.Sub(clock.read)
	if wall := t.Round(0).Sub(clock.read); wall > step+time.Millisecond {
		step = wall
	}
	clock.read, clock.elapsed = t, clock.elapsed+step
	return clock.elapsed
}

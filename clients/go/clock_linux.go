package beehive

import (
	"time"

	"golang.org/x/sys/unix"
)

// now reads a clock that, unlike Go's own, counts the time for which the host was suspended.
func now() time.Duration {
	var t unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_BOOTTIME, &t); err != nil {
		panic(err) // Every kernel that Go runs on has this clock.
	}
	return time.Duration(t.Nano())
}

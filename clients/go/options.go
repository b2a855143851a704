package beehive

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"
)

const (
	defaultLease = 30 * time.Second
	// forever leaves room for a reading of the clock to be added.
	forever = time.Duration(math.MaxInt64 / 2)
)

// A LockOption is for [Client.Acquire], [Client.WithLock] and [Client.Elect].
type LockOption interface{ applyToLock(*spec) }

// A JobOption is for [Client.Schedule] and [Client.Once].
type JobOption interface{ applyToJob(*spec) }

// An Option is for both locks and jobs.
type Option interface {
	LockOption
	JobOption
}

// A spec is what the options add up to. The server checks most of it.
type spec struct {
	lease, wait time.Duration
	path        bool
	named       map[string]any // arguments of the SQL function
	err         error
}

type option func(*spec)

func (o option) applyToLock(s *spec) { o(s) }
func (o option) applyToJob(s *spec)  { o(s) }

func named(name string, value any) option { return func(s *spec) { s.named[name] = value } }

// Lease is how long a hold outlasts a host that has died. It is 30 s by default, and at least 100 ms.
func Lease(d time.Duration) Option { return option(func(s *spec) { s.lease = d }) }

// Wait gives up with [ErrNotAcquired] after d, and with 0 only tries. By default only the context ends a wait.
func Wait(d time.Duration) LockOption { return option(func(s *spec) { s.wait = min(d, forever) }) }

// Shared asks for a hold that other shared holds may join.
func Shared() LockOption { return named("shared", true) }

// Permits asks for a place in a semaphore that has n.
func Permits(n int) LockOption {
	return option(func(s *spec) { s.named["shared"], s.named["permits"] = true, n })
}

// Path takes the name as a path such as tenant/42, which excludes the paths above and below it.
func Path() LockOption { return option(func(s *spec) { s.path = true }) }

// Description is shown with the hold in the server's views.
func Description(text string) LockOption { return named("description", text) }

// Metadata is stored with the hold, as JSON.
func Metadata(value any) LockOption {
	text, err := json.Marshal(value)
	return option(func(s *spec) { s.named["metadata"], s.err = string(text), errors.Join(s.err, err) })
}

// TimeZone is the schedule's zone, by its IANA name. It is UTC by default.
func TimeZone(name string) JobOption { return named("time_zone", name) }

// MaxAttempts is how many attempts a run gets: by default 3 on a schedule, and 1 with [Client.Once].
func MaxAttempts(n int) JobOption { return named("max_attempts", n) }

// Backoff is the pause after a run's first failure, doubled after each further one. It is 10 s by default.
func Backoff(d time.Duration) JobOption { return named("backoff", d) }

// CatchUp is how late a run may begin. It is an hour by default.
func CatchUp(d time.Duration) JobOption { return named("catch_up", d) }

// Timeout stops an attempt that lasts longer, which has then failed.
func Timeout(d time.Duration) JobOption { return named("timeout", d) }

// Backfill makes all the runs that are due, and not only the latest.
func Backfill() JobOption { return named("backfill", true) }

// Overlap lets a run begin while an earlier one is still going.
func Overlap() JobOption { return named("overlap", true) }

func newSpec[O any](options []O, apply func(O, *spec)) (*spec, error) {
	s := &spec{lease: defaultLease, wait: forever, named: map[string]any{}}
	for _, o := range options {
		apply(o, s)
	}
	s.named["lease"] = s.lease
	if s.lease < 100*time.Millisecond || s.lease > forever/4 {
		return nil, fmt.Errorf("beehive: a lease must be from 100 ms to some years, not %v", s.lease)
	}
	if s.path && (s.named["shared"] != nil || s.named["metadata"] != nil) {
		return nil, errors.New("beehive: a path cannot have Shared, Permits or Metadata")
	}
	return s, s.err
}

// arguments gives the named arguments as SQL, and their values after those of the first parameters.
func (s *spec) arguments(first ...any) (string, []any) {
	var list []string
	for _, name := range slices.Sorted(maps.Keys(s.named)) {
		first = append(first, s.named[name])
		list = append(list, fmt.Sprintf("%s => $%d", name, len(first)))
	}
	return strings.Join(list, ", "), first
}

// room is how many such holds fit side by side.
func (s *spec) room() int {
	if permits, ok := s.named["permits"].(int); ok {
		return permits
	}
	if s.named["shared"] != nil {
		return math.MaxInt
	}
	return 1
}

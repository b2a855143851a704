// Package beehivegocron makes gocron's jobs run on one of several replicas.
package beehivegocron

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"beehive"

	"github.com/go-co-op/gocron/v2"
	"github.com/google/uuid"
)

var (
	// ErrNotHere means that another replica has the tick or the leadership, or that the job is paused.
	ErrNotHere = errors.New("beehive: the job does not run on this replica now")
	// ErrNoTick means that gocron began a job while none of its ticks was due, as RunNow does.
	ErrNoTick = errors.New("beehive: no tick of the job is due: ask for a run with beehive_job_trigger")

	errNoOutcome = errors.New("the task panicked or was skipped, or the scheduler's MonitorStatus did not tell the Locker")
	// errTurnOver ends a Once, as a deadline does, without making its attempt count as interrupted.
	errTurnOver = fmt.Errorf("gocron runs a task once for each lock: %w", context.DeadlineExceeded)
)

// A Locker is a [gocron.Locker] that runs each tick on one replica, with [beehive.Client.Once]. gocron
// passes it only the job's name, so it asks the scheduler which tick is due. Replicas therefore agree on
// a tick however their timers differ. An interval is counted from 1970, and not from each replica's start.
//
// gocron gives a Locker no way to stop a task, so a cancel, a timeout or a loss is only recorded.
type Locker struct {
	hive    *beehive.Client
	options []beehive.JobOption

	mu        sync.Mutex
	scheduler gocron.Scheduler
	outcomes  map[string][]error // for each job that has had a lock: those that are not recorded yet
}

// NewLocker makes a Locker whose jobs have these options.
func NewLocker(hive *beehive.Client, options ...beehive.JobOption) *Locker {
	return &Locker{hive: hive, options: options, outcomes: map[string][]error{}}
}

// NewScheduler is [gocron.NewScheduler] with this Locker, which serves one scheduler. The Locker learns
// how a task ended as the scheduler's [gocron.MonitorStatus]: with another, pass on what that is told.
func (l *Locker) NewScheduler(options ...gocron.SchedulerOption) (gocron.Scheduler, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.scheduler != nil {
		return nil, errors.New("beehive: a Locker serves one scheduler")
	}
	own := []gocron.SchedulerOption{gocron.WithDistributedLocker(l), gocron.WithMonitorStatus(l)}
	scheduler, err := gocron.NewScheduler(append(own, options...)...)
	l.scheduler = scheduler
	return scheduler, err
}

// Lock implements [gocron.Locker].
func (l *Locker) Lock(ctx context.Context, name string) (gocron.Lock, error) {
	at, err := l.tick(name)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	granted, outcome, recorded := make(chan struct{}), make(chan error), make(chan error, 1)
	go func() {
		defer cancel(nil)
		_, err := l.hive.Once(ctx, name, at, func(context.Context, *beehive.Run) error {
			close(granted)
			defer cancel(errTurnOver)
			return <-outcome
		}, l.options...)
		recorded <- err
	}()
	select {
	case <-granted:
		l.mu.Lock()
		defer l.mu.Unlock()
		l.outcomes[name] = append([]error{}, l.outcomes[name]...)
		return unlock(sync.OnceValue(func() error {
			outcome <- l.outcome(name)
			if err := <-recorded; errors.Is(err, beehive.ErrLost) {
				return err
			}
			return nil
		})), nil
	case err := <-recorded:
		if err == nil {
			err = ErrNotHere
		}
		return nil, err
	}
}

func (l *Locker) outcome(name string) (err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.outcomes[name]) == 0 {
		return errNoOutcome
	}
	err, l.outcomes[name] = l.outcomes[name][0], l.outcomes[name][1:]
	return err
}

type unlock func() error

func (u unlock) Unlock(context.Context) error { return u() }

// tick is the moment that gocron is running a job for. That stays the job's next run until Lock has returned.
func (l *Locker) tick(name string) (time.Time, error) {
	l.mu.Lock()
	scheduler := l.scheduler
	l.mu.Unlock()
	if scheduler == nil {
		return time.Time{}, errors.New("beehive: make the scheduler with Locker.NewScheduler")
	}
	jobs := slices.DeleteFunc(scheduler.Jobs(), func(job gocron.Job) bool { return job.Name() != name })
	if len(jobs) != 1 {
		return time.Time{}, fmt.Errorf("beehive: %d jobs are called %q: give each a name of its own", len(jobs), name)
	}
	at, err := jobs[0].NextRun()
	if err != nil {
		return at, err
	}
	// A timer may fire just before the wall clock shows its moment.
	if at.IsZero() || time.Until(at) > 100*time.Millisecond {
		return at, ErrNoTick
	}
	if every := interval(jobs[0].Schedule()); every > 0 {
		at = at.Add(-time.Duration(at.UnixNano()) % every)
	}
	return at, nil
}

// interval is zero unless the schedule's ticks depend on when the replica started.
func interval(schedule gocron.JobSchedule) (every time.Duration) {
	switch s := schedule.(type) {
	case gocron.DurationJobSchedule:
		return s.Duration
	case gocron.DurationRandomJobSchedule:
		return s.Min
	case gocron.CronJobSchedule:
		if _, text, found := strings.Cut(s.Crontab, "@every "); found {
			every, _ = time.ParseDuration(text)
		}
	}
	return every
}

// RecordJobTimingWithStatus implements [gocron.MonitorStatus], which gocron calls just before it unlocks.
func (l *Locker) RecordJobTimingWithStatus(_, _ time.Time, _ uuid.UUID, name string, _ []string, _ gocron.JobStatus, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if earlier, locked := l.outcomes[name]; locked {
		l.outcomes[name] = append(earlier, err)
	}
}

// IncrementJob implements [gocron.MonitorStatus].
func (*Locker) IncrementJob(uuid.UUID, string, []string, gocron.JobStatus) {}

// RecordJobTiming implements [gocron.MonitorStatus].
func (*Locker) RecordJobTiming(time.Time, time.Time, uuid.UUID, string, []string) {}

package beehive

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"slices"
	"strings"
	"time"
)

const (
	// A claim at least every two minutes tells the server that the schedule is still in use.
	claimSQL = `SELECT name, token, (extract(epoch FROM scheduled_at) * 1000)::bigint, attempt, is_due,
		least(extract(epoch FROM next_at) - extract(epoch FROM clock_timestamp()), 110)::float8
		FROM beehive_job_claim($1, $2, $3, %s)`
	finishSQL = "SELECT beehive_job_finish($1, $2, token => $3)"
	failSQL   = "SELECT beehive_job_fail($1, $2, token => $3, error => $4, interrupted => $5)"

	pollEvery = 1500 * time.Millisecond
	// A success that is not recorded is run again, so it is worth more patience than a release.
	longestFinish = time.Minute
)

var errNotBegun = errors.New("the host did not begin this attempt")

// A Run is one attempt at a job, and the hold that keeps other hosts from it.
type Run struct {
	*Hold
	// ScheduledAt is when the run was due.
	ScheduledAt time.Time
	// Attempt counts from 1.
	Attempt int
}

// A claim is the server's answer to one.
type claim struct {
	run    *Run // nil if nothing was granted
	isDue  bool
	nextIn time.Duration
}

// Schedule calls work whenever this host wins a run of the job, until ctx ends or the server refuses the
// job. schedule is a crontab line's fields. An error or a panic of work fails the attempt, and is logged
// with [slog]. The context of work is cancelled by a loss, a cancel and a timeout, and with ctx: an error
// after ctx was cancelled is not counted, and another host takes the run up.
func (c *Client) Schedule(ctx context.Context, job, schedule string, work func(context.Context, *Run) error, options ...JobOption) error {
	s, err := newSpec(options, JobOption.applyToJob)
	if err != nil {
		return err
	}
	ctx, stop := c.untilClosed(ctx)
	defer stop()
	wake := make(chan struct{}, 1)
	c.mu.Lock()
	c.schedules[wake] = job
	if !c.polling {
		c.polling = true
		go c.pollTriggers()
	}
	c.mu.Unlock()
	defer func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.schedules, wake)
	}()

	for {
		got, err := c.claim(ctx, job, &schedule, s, forever)
		if err != nil {
			return err
		}
		if got.run == nil {
			sleep(ctx, got.nextIn, wake)
		} else if err := attempt(ctx, got.run, work); err != nil && ctx.Err() == nil {
			slog.ErrorContext(ctx, "beehive: an attempt failed", "run", got.run.name, "attempt", got.run.Attempt, "error", err)
		}
	}
}

// Once runs a tick of another scheduler on one of the hosts that call it, and reports whether that was
// this one. at is the tick's own scheduled moment, not the time at which a timer fired. Once waits while an
// earlier run is going, and first makes a triggered run or a retry that is due. work is as for
// [Client.Schedule], but its errors are returned.
func (c *Client) Once(ctx context.Context, job string, at time.Time, work func(context.Context, *Run) error, options ...JobOption) (ran bool, err error) {
	if at.IsZero() {
		return false, errors.New("beehive: Once needs the moment of the tick")
	}
	s, err := newSpec(append([]JobOption{MaxAttempts(1), named("at", at)}, options...), JobOption.applyToJob)
	if err != nil {
		return false, err
	}
	ctx, stop := c.untilClosed(ctx)
	defer stop()
	for {
		got, refusal := c.claim(ctx, job, nil, s, s.lease)
		if got.run != nil {
			err = errors.Join(err, attempt(ctx, got.run, func(ctx context.Context, run *Run) error {
				ran = ran || run.ScheduledAt.Equal(at.Truncate(time.Second))
				return work(ctx, run)
			}))
		}
		if !got.isDue {
			return ran, errors.Join(err, refusal)
		}
		if got.run == nil {
			sleep(ctx, got.nextIn, nil)
		}
	}
}

// attempt runs work, and records how it ended.
func attempt(ctx context.Context, run *Run, work func(context.Context, *Run) error) error {
	err, interrupted := errNotBegun, true
	if run.Err() == nil && ctx.Err() == nil {
		err = contain(func() error { return work(run.ctx, run) })
		interrupted = run.Err() == nil && ctx.Err() != nil && !errors.Is(context.Cause(ctx), context.DeadlineExceeded)
	}
	if err = withLoss(err, run.Err()); err == nil {
		return run.end(longestFinish, finishSQL, run.name, run.client.node, run.token)
	}
	// The server takes only valid text, of a limited length.
	text := fmt.Sprintf("%.3900s", strings.ToValidUTF8(strings.ReplaceAll(fmt.Sprint(err), "\x00", ""), "\uFFFD"))
	return withLoss(err, run.end(longestFinish, failSQL, run.name, run.client.node, run.token, text, interrupted))
}

// contain turns a panic or a runtime.Goexit into an error.
func contain(work func() error) error {
	done := make(chan error)
	go func() {
		err := errors.New("the work called runtime.Goexit")
		defer func() {
			if value := recover(); value != nil {
				err = fmt.Errorf("panic: %v\n%s", value, debug.Stack())
			}
			done <- err
		}()
		err = work()
	}()
	return <-done
}

// claim asks for the attempt that is due, and tries for so long while the server is unreachable.
func (c *Client) claim(ctx context.Context, job string, schedule *string, s *spec, patience time.Duration) (got claim, err error) {
	c.mu.Lock()
	c.claiming[job]++
	c.mu.Unlock()
	defer func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.claiming[job]--; c.claiming[job] == 0 {
			delete(c.claiming, job)
		}
	}()
	trying, cancel := context.WithTimeout(ctx, max(patience, leastInLine))
	defer cancel()

	for giveUpAt, inDoubt := c.now()+patience, false; ctx.Err() == nil; inDoubt = true {
		if err = c.claimTurn.take(trying); err == nil {
			if inDoubt {
				err = c.giveBack(trying, s.lease)
			}
			if err == nil {
				got, err = c.tryClaim(trying, ctx, job, schedule, s)
			}
			c.claimTurn.pass()
		}
		if err == nil || ctx.Err() == nil && (!transient(err) || c.now() >= giveUpAt) {
			return got, err
		}
		if !inDoubt && ctx.Err() == nil {
			slog.WarnContext(ctx, "beehive: cannot claim a job, and will keep trying", "job", job, "error", err)
		}
		sleep(ctx, min(time.Second, s.lease/10), nil)
	}
	return claim{}, ended(ctx)
}

func (c *Client) tryClaim(ctx, parent context.Context, job string, schedule *string, s *spec) (got claim, err error) {
	var (
		name               *string
		token, scheduledAt *int64
		number             *int
		nextIn             float64
		sent               time.Duration
	)
	list, args := s.arguments(job, schedule, c.node)
	err = c.links.do(ctx, call{
		sql: fmt.Sprintf(claimSQL, list), args: args, lease: s.lease, sending: func() { sent = c.now() },
		into: []any{&name, &token, &scheduledAt, &number, &got.isDue, &nextIn},
	})
	if err != nil {
		return claim{}, err
	}
	got.nextIn = seconds(max(nextIn, 0.05))
	if name != nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.begun[*token] = true
		h := c.keep(parent, &Hold{name: *name, token: *token, spec: s, sent: sent, lookAt: sent + firstLook})
		got.run = &Run{Hold: h, ScheduledAt: time.UnixMilli(*scheduledAt), Attempt: *number}
	}
	return got, nil
}

// giveBack frees the attempts that were granted to claims whose replies were lost.
func (c *Client) giveBack(ctx context.Context, lease time.Duration) error {
	n, sent, err := c.fetchNews(ctx, call{lease: lease})
	if err != nil {
		return err
	}
	c.mu.Lock()
	strays := c.takeIn(n, sent)
	c.mu.Unlock()
	for _, stray := range strays {
		err = errors.Join(err, c.discard(ctx, stray, lease))
	}
	return err
}

// pollTriggers runs while the client has a schedule. A fault that lasts is reported by the claims.
func (c *Client) pollTriggers() {
	for polling := true; polling; {
		sleep(c.closing, pollEvery, nil)
		var jobs []string
		if c.closing.Err() == nil {
			c.links.do(c.closing, call{sql: "SELECT beehive_job_triggered()", into: []any{&jobs}, lease: defaultLease / 4})
		}
		c.mu.Lock()
		c.wakeSchedules(jobs...)
		polling = len(c.schedules) > 0 && c.closing.Err() == nil
		c.polling = polling
		c.mu.Unlock()
	}
}

// wakeSchedules needs mu.
func (c *Client) wakeSchedules(jobs ...string) {
	for wake, job := range c.schedules {
		if slices.Contains(jobs, job) {
			nudge(wake)
		}
	}
}

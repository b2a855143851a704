// Drives the Go library by the scenario suite's lines.
package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"time"

	"beehive"

	"github.com/jackc/pgx/v5"
)

var (
	hive  *beehive.Client
	holds sync.Map
	// errAnswered ends an order that has given its own last answer.
	errAnswered = errors.New("answered")
	errPlanned  = errors.New("planned failure")
)

// An order's context is cancelled by `leave` and `cancel`.
type order struct {
	context.Context
	id    string
	words []string
}

func (o order) say(verb string, words ...any) {
	line := fmt.Sprintln(append([]any{verb, o.id}, words...)...)
	fmt.Println(strings.ReplaceAll(strings.TrimSpace(line), "\n", " "))
}

func (o order) number(at int) int {
	n, err := strconv.Atoi(strings.TrimPrefix(o.words[at], "permits="))
	if err != nil {
		panic(err)
	}
	return n
}

func (o order) duration(at int) time.Duration { return time.Duration(o.number(at)) * time.Millisecond }

// work ends when it is told to leave, or when the lock is lost.
func (o order) work(ctx context.Context, hold *beehive.Hold) error {
	holds.Store(o.id, hold)
	o.say("held", hold.Token())
	<-ctx.Done()
	if errors.Is(context.Cause(ctx), beehive.ErrLost) {
		o.say("lost")
	}
	return nil
}

// served is the result of a call that runs until its context ends.
func served(err error) error {
	if errors.Is(err, context.Canceled) {
		return nil
	}
	return err
}

// goroutines counts those that the library has started.
func goroutines() int {
	stacks := make([]byte, 1<<22)
	return strings.Count(string(stacks[:runtime.Stack(stacks, true)]), "\ncreated by beehive.")
}

// together calls each in so many goroutines, and then started.
func together(count int, each func(int) error, started func()) error {
	errs := make([]error, count)
	var all sync.WaitGroup
	for n := range count {
		all.Go(func() { errs[n] = served(each(n)) })
	}
	started()
	all.Wait()
	return errors.Join(errs...)
}

func (o order) lock() error {
	options := []beehive.LockOption{beehive.Lease(o.duration(2))}
	switch o.words[1] {
	case "exclusive":
	case "shared":
		options = append(options, beehive.Shared())
	case "path":
		options = append(options, beehive.Path())
	default:
		options = append(options, beehive.Permits(o.number(1)))
	}
	if o.words[3] != "forever" {
		options = append(options, beehive.Wait(o.duration(3)))
	}
	return hive.WithLock(o, o.words[0], o.work, options...)
}

func (o order) linger() error {
	return hive.WithLock(o, o.words[0], func(ctx context.Context, hold *beehive.Hold) error {
		defer func() { <-o.Done() }()
		return o.work(ctx, hold)
	}, beehive.Lease(o.duration(1)))
}

func (o order) guard() error {
	conn, err := pgx.Connect(o, "default_query_exec_mode=exec")
	if err != nil {
		return err
	}
	defer conn.Close(o)
	hold, _ := holds.Load(o.id)
	switch err := pgx.BeginFunc(o, conn, func(tx pgx.Tx) error { return hold.(*beehive.Hold).Guard(o, tx) }); {
	case err == nil:
		o.say("guarded", "ok")
	case errors.Is(err, beehive.ErrLost):
		o.say("guarded", "lost")
	default:
		return err
	}
	return errAnswered
}

func (o order) lead() error {
	return served(hive.Elect(o, o.words[0], o.work, beehive.Lease(o.duration(1))))
}

func (o order) schedule(work func(context.Context, *beehive.Run) error, options ...beehive.JobOption) error {
	options = append(options, beehive.Lease(o.duration(1)), beehive.Backoff(200*time.Millisecond))
	return served(hive.Schedule(o, o.words[0], strings.Join(o.words[3:], " "), work, options...))
}

func (o order) job() error {
	return o.schedule(func(_ context.Context, run *beehive.Run) error {
		if o.say("ran", run.Attempt); run.Attempt <= o.number(2) {
			return errPlanned
		}
		return nil
	})
}

func (o order) hang(ctx context.Context, run *beehive.Run) error {
	o.say("ran", run.Attempt)
	<-ctx.Done()
	o.say("lost")
	return ctx.Err()
}

func (o order) slow() error {
	if o.words[2] == "none" {
		return o.schedule(o.hang)
	}
	return o.schedule(o.hang, beehive.Timeout(o.duration(2)))
}

func (o order) once() error {
	ran, err := hive.Once(o, o.words[0], time.UnixMilli(int64(o.number(1))), func(ctx context.Context, run *beehive.Run) error {
		if o.words[3] == "hang" {
			return o.hang(ctx, run)
		}
		if o.say("ran", run.Attempt); o.words[3] == "fail" {
			return errPlanned
		}
		return nil
	}, beehive.Lease(o.duration(2)))
	if err != nil {
		o.say("error", err)
	} else {
		o.say("once", ran)
	}
	return errAnswered
}

func (o order) jobs() error {
	return together(o.number(1), func(n int) error {
		job := o.words[0] + strconv.Itoa(n)
		return hive.Schedule(o, job, strings.Join(o.words[2:], " "), func(context.Context, *beehive.Run) error {
			o.say("ran", job)
			return nil
		})
	}, func() { o.say("serving", goroutines()) })
}

func (o order) many() (err error) {
	lost := make(chan struct{}, o.number(1))
	for n := range o.number(1) {
		hold, refusal := hive.Acquire(o, o.words[0]+strconv.Itoa(n), beehive.Lease(o.duration(2)))
		if refusal != nil {
			return refusal
		}
		defer func() { err = errors.Join(err, hold.Release()) }()
		context.AfterFunc(hold.Context(), func() { lost <- struct{}{} })
	}
	o.say("holding", goroutines())
	select {
	case <-lost:
		o.say("lost")
	case <-o.Done():
	}
	return nil
}

func (o order) turns() error {
	return together(o.number(1), func(n int) (err error) {
		for name := o.words[0] + strconv.Itoa(n%o.number(2)); err == nil && o.Err() == nil; {
			err = hive.WithLock(context.Background(), name, func(context.Context, *beehive.Hold) error {
				time.Sleep(time.Millisecond)
				return nil
			})
		}
		return err
	}, func() {})
}

func (o order) bench() error {
	const round = 50
	conn, err := pgx.Connect(o, "default_query_exec_mode=exec")
	if err != nil {
		return err
	}
	defer conn.Close(o)
	var library, bare time.Duration
	for done := 0; done < o.number(1) && err == nil; done += round {
		start := time.Now()
		for range round {
			err = errors.Join(err, hive.WithLock(o, o.words[0], func(context.Context, *beehive.Hold) error { return nil }))
		}
		middle := time.Now()
		for range round {
			_, acquired := conn.Exec(o, "SELECT beehive_acquire($1, 'bare', lease => '30 s', wait => '0')", o.words[0])
			_, released := conn.Exec(o, "SELECT beehive_release($1, 'bare')", o.words[0])
			err = errors.Join(err, acquired, released)
		}
		library, bare = library+middle.Sub(start), bare+time.Since(middle)
	}
	if err != nil {
		return err
	}
	o.say("timed", library.Microseconds(), bare.Microseconds())
	return errAnswered
}

var verbs = map[string]func(order) error{
	"lock": order.lock, "linger": order.linger, "guard": order.guard, "lead": order.lead,
	"job": order.job, "slow": order.slow, "once": order.once, "jobs": order.jobs,
	"many": order.many, "turns": order.turns, "bench": order.bench,
}

func (o order) obey(verb string) {
	switch err := verbs[verb](o); {
	case err == errAnswered:
	case err == nil:
		o.say("left", "ok")
	case errors.Is(err, beehive.ErrLost):
		o.say("left", "lost")
	case errors.Is(err, beehive.ErrNotAcquired):
		o.say("refused")
	case errors.Is(err, context.Canceled):
		o.say("cancelled")
	default:
		o.say("error", err)
	}
}

func main() {
	var err error
	if hive, err = beehive.New(""); err != nil {
		panic(err)
	}
	stops := map[string]context.CancelFunc{}
	fmt.Println("ready")
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		words := strings.Split(lines.Text(), " ")
		verb, o := words[0], order{context.Background(), words[1], words[2:]}
		if verb == "leave" || verb == "cancel" {
			stops[o.id]()
			continue
		}
		if verb != "guard" {
			o.Context, stops[o.id] = context.WithCancel(o.Context)
		}
		go o.obey(verb)
	}
}

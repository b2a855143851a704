package beehive

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

// askSQL tries, and if $1 says so, joins the queue when it is refused.
const askSQL = `SELECT t, CASE WHEN t IS NULL AND $1 THEN beehive_request%[1]s($2, $3, thread => $4, %[2]s)::text END
	FROM beehive_acquire%[1]s($2, $3, thread => $4, %[2]s, wait => '0') t`

var errTooLate = errors.New("beehive: the grant came too late to be used")

// A waiter is an acquisition that is under way.
type waiter struct {
	*spec
	name, thread string
	parent       context.Context // of its hold's context
	giveUpAt     time.Duration
	wake         chan struct{}
	mayHaveTrace bool // on the server: a request, or a grant that was never heard of

	// Client.mu guards these.
	asks    int
	queued  bool
	hold    *Hold
	failure error
}

func (w *waiter) wakeUp() {
	w.queued = false
	nudge(w.wake)
}

// Acquire waits for a lock, which the caller must release. ctx ends only the wait: do the work under
// [Hold.Context]. A lock is not re-entrant.
func (c *Client) Acquire(ctx context.Context, name string, options ...LockOption) (*Hold, error) {
	return c.acquire(ctx, context.WithoutCancel(ctx), name, options)
}

// WithLock waits for a lock, and holds it until work returns or panics. The context of work is also
// cancelled if the lock is lost, and the result then matches [ErrLost] as well as the error of work.
func (c *Client) WithLock(ctx context.Context, name string, work func(context.Context, *Hold) error, options ...LockOption) error {
	h, err := c.acquire(ctx, ctx, name, options)
	if err != nil {
		return err
	}
	defer h.Release()
	err = work(h.ctx, h)
	return withLoss(err, h.Release())
}

func withLoss(err, loss error) error {
	if loss == nil || errors.Is(err, loss) {
		return err
	}
	return errors.Join(loss, err)
}

// Elect calls lead whenever this process becomes the leader. lead must return once its context is
// cancelled, and only then is the lock released. After a loss, Elect stands again. It returns when ctx
// ends, or with the result of a lead that returned while it was still the leader.
func (c *Client) Elect(ctx context.Context, name string, lead func(context.Context, *Hold) error, options ...LockOption) error {
	ctx, stop := c.untilClosed(ctx)
	defer stop()
	for {
		var deposed bool
		err := c.WithLock(ctx, name, func(ctx context.Context, h *Hold) error {
			err := lead(ctx, h)
			deposed = errors.Is(h.Err(), ErrLost)
			return err
		}, options...)
		if ctx.Err() != nil && (err == nil || errors.Is(err, ctx.Err())) {
			return ended(ctx)
		}
		if !deposed {
			return err
		}
		sleep(ctx, 100*time.Millisecond, nil)
	}
}

func (c *Client) acquire(ctx, parent context.Context, name string, options []LockOption) (*Hold, error) {
	s, err := newSpec(options, LockOption.applyToLock)
	if err != nil {
		return nil, err
	}
	ctx, stop := c.untilClosed(ctx)
	defer stop()
	for giveUpAt := c.now() + s.wait; ; {
		w := &waiter{spec: s, name: name, parent: parent, giveUpAt: giveUpAt, wake: make(chan struct{}, 1)}
		c.mu.Lock()
		c.threads++
		w.thread = strconv.Itoa(c.threads)
		c.waiters[w.thread] = w
		c.mu.Unlock()

		err := c.await(ctx, w)

		c.mu.Lock()
		delete(c.waiters, w.thread)
		w.queued = false
		c.mu.Unlock()
		if err == nil && w.hold.Err() == nil {
			return w.hold, nil
		}
		c.withdraw(ctx, w)
		if err != nil {
			return nil, err
		}
	}
}

// await returns nil once the waiter has a hold.
func (c *Client) await(ctx context.Context, w *waiter) error {
	for tries := 0; ctx.Err() == nil; tries++ {
		circular := c.inItsOwnWay(ctx, w)
		mayWait := w.wait > 0 && !circular
		err := c.ask(ctx, w, mayWait)
		// A connection that died while it was idle says nothing about the lock.
		stale := tries == 0 && err != nil && !errors.Is(err, context.DeadlineExceeded)
		// A wrong address must not look like a long wait.
		if connected, _ := c.links.state(); !connected && ctx.Err() == nil && errors.As(err, new(*pgconn.ConnectError)) {
			w.mayHaveTrace = false
			return err
		}

		c.mu.Lock()
		w.asks++
		w.failure = err
		if err == nil && w.hold == nil && mayWait {
			w.queued = true
			c.hurry(w.lease)
			c.wakeBy(forever)
			c.askNow()
		}
		for w.queued && ctx.Err() == nil && c.now() < w.giveUpAt {
			c.mu.Unlock()
			sleep(ctx, w.giveUpAt-c.now(), w.wake)
			c.mu.Lock()
		}
		w.queued = false
		held, err := w.hold != nil, w.failure
		c.mu.Unlock()

		switch {
		case ctx.Err() != nil:
		case held:
			return nil
		case err == nil && circular:
			return fmt.Errorf("beehive: the caller holds the lock %q, and would wait for itself", w.name)
		case err != nil && !transient(err):
			return err
		case c.now() >= w.giveUpAt && err == nil:
			return fmt.Errorf("%w %q", ErrNotAcquired, w.name)
		case c.now() >= w.giveUpAt && !stale:
			return fmt.Errorf("%w %q: %w", ErrNotAcquired, w.name, err)
		case tries > 0:
			sleep(ctx, min(100*time.Millisecond, w.lease/10, w.giveUpAt-c.now()), nil)
		}
	}
	return ended(ctx)
}

func (c *Client) ask(ctx context.Context, w *waiter, mayWait bool) error {
	list, args := w.arguments(mayWait, w.name, c.node, w.thread)
	suffix := ""
	if w.path {
		suffix = "_path"
	}
	var token *int64
	var sent time.Duration
	hadTrace := w.mayHaveTrace
	err := c.links.do(ctx, call{
		sql: fmt.Sprintf(askSQL, suffix, list), args: args, into: []any{&token, nil}, lease: w.lease,
		sending: func() { sent, w.mayHaveTrace = c.now(), true },
	})
	if err != nil && !transient(err) || err == nil && token == nil && !mayWait {
		w.mayHaveTrace = hadTrace
	}
	if err != nil || token == nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.offer(w, *token, sent); w.hold == nil {
		return errTooLate
	}
	return nil
}

// withdraw ends whatever the server has of an acquisition that has failed. The server would renew a
// request in silence, so its release goes on in the background until it gets through.
func (c *Client) withdraw(ctx context.Context, w *waiter) {
	if w.hold == nil && !w.mayHaveTrace {
		return
	}
	tried := make(chan struct{}, 1)
	go func() {
		if w.hold != nil {
			w.hold.Release()
			nudge(tried)
			return
		}
		end := call{sql: releaseSQL, args: []any{w.name, c.node, w.thread}, lease: w.lease}
		for done := false; !done; {
			_, err := c.farewell(context.Background(), end, min(w.lease, longestRelease))
			c.mu.Lock()
			done = err == nil || len(c.holds)+len(c.waiters) == 0
			c.askNow()
			c.mu.Unlock()
			nudge(tried)
			if !done {
				time.Sleep(time.Second)
			}
		}
	}()
	select {
	case <-tried:
	case <-ctx.Done():
		sleep(context.Background(), grace, tried)
	}
}

// inItsOwnWay reports whether a wait would have no end, because of the holds that ctx came from.
func (c *Client) inItsOwnWay(ctx context.Context, w *waiter) bool {
	if _, limited := ctx.Deadline(); limited || w.wait < forever {
		return false
	}
	own := 0
	for h, _ := ctx.Value(enclosing{}).(*Hold); h != nil; h = h.outer {
		if h.client != c || h.name != w.name || h.Err() != nil {
			continue
		}
		// A shared request with no limit is refused only for an exclusive one ahead, which waits for the caller.
		if own++; h.spec.room() == 1 || own >= w.room() || w.room() == math.MaxInt {
			return true
		}
	}
	return false
}

package beehive

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
)

const (
	// With no token, it also ends a request.
	releaseSQL      = "SELECT beehive_release($1, $2, thread => $3)"
	releaseTokenSQL = "SELECT beehive_release($1, $2, thread => $3, token => $4)"
	guardSQL        = "SELECT beehive_guard($1, $2, thread => $3, token => $4)"

	longestRelease = 5 * time.Second
)

var errReleased = errors.New("beehive: the hold has been released")

// enclosing is the key under which a context has the hold that it came from.
type enclosing struct{}

// A Hold is one acquisition of a lock. It is renewed until it is released or lost. Any goroutine may use it.
type Hold struct {
	client *Client
	name   string
	thread *string // nil for an attempt at a job
	token  int64
	spec   *spec
	outer  *Hold
	ctx    context.Context
	cancel context.CancelCauseFunc
	ending sync.Once

	// Client.mu guards these.
	sent   time.Duration // when the latest call that renewed it was sent
	lookAt time.Duration // when an attempt asks whether it was cancelled
	err    error
}

// Name is the lock's.
func (h *Hold) Name() string { return h.name }

// Token is the fencing token, which is greater than that of every earlier hold of the lock.
func (h *Hold) Token() int64 { return h.token }

// Context is cancelled when the hold ends. After a loss, its [context.Cause] matches [ErrLost] and says why.
func (h *Hold) Context() context.Context { return h.ctx }

// Err is nil while the lock is held. It reads the clock, so it is right even just after the process was paused.
func (h *Hold) Err() error {
	h.client.mu.Lock()
	defer h.client.mu.Unlock()
	return h.check(h.client.now())
}

// Guard lets tx commit only if the hold has not ended. The transaction must be in the client's database,
// under the client's role. A loss after the guard fails the commit with the SQLSTATE 55000.
func (h *Hold) Guard(ctx context.Context, tx pgx.Tx) error {
	_, err := tx.Exec(ctx, guardSQL, h.name, h.client.node, h.thread, h.token)
	return h.guarded(err)
}

// GuardSQL is [Hold.Guard] for database/sql.
func (h *Hold) GuardSQL(ctx context.Context, tx *sql.Tx) error {
	_, err := tx.ExecContext(ctx, guardSQL, h.name, h.client.node, h.thread, h.token)
	return h.guarded(err)
}

func (h *Hold) guarded(err error) error {
	h.client.mu.Lock()
	defer h.client.mu.Unlock()
	if sqlState(err) == "55000" {
		h.lose(takenAway)
	}
	if ended := h.check(h.client.now()); ended != nil {
		return ended
	}
	return err
}

// Release ends the hold. Call it once the work has stopped, after a loss too, and it then returns an
// error that matches [ErrLost]. If the server cannot be reached, the lease frees the lock.
func (h *Hold) Release() error {
	return h.end(longestRelease, releaseSQL, h.name, h.client.node, h.thread)
}

// end ends the hold with a statement, unless that has been done, and returns its loss.
func (h *Hold) end(patience time.Duration, statement string, args ...any) error {
	c := h.client
	h.ending.Do(func() {
		c.mu.Lock()
		t := c.now()
		if h.check(t) == nil {
			h.drop(errReleased)
		}
		c.leaving[h.token] = forever
		patience = min(patience, h.after(4)-t)
		c.mu.Unlock()

		wasHeld, err := c.farewell(context.Background(), call{sql: statement, args: args, lease: h.spec.lease}, patience)

		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.leaving, h.token)
		if err == nil {
			delete(c.begun, h.token)
			if !wasHeld && h.err == errReleased {
				h.err = h.loss(takenAway)
			}
		}
		wanted := c.closing.Err() != nil
		for _, w := range c.waiters {
			wanted = wanted || w.path || w.name == h.name
		}
		if wanted {
			c.askNow()
		}
	})
	if err := h.Err(); err != errReleased {
		return err
	}
	return nil
}

// farewell makes a call that ends something, and reports whether there was anything to end.
func (c *Client) farewell(ctx context.Context, end call, patience time.Duration) (found bool, err error) {
	giveUpAt := c.now() + patience
	ctx, cancel := context.WithTimeout(ctx, max(patience, longestRelease))
	defer cancel()
	end.into = []any{&found}
	for tries := 0; ; tries++ {
		if err = c.links.do(ctx, end); err == nil {
			// An earlier try may have worked, and only its reply been lost.
			return found || tries > 0, nil
		}
		if !transient(err) || c.now() >= giveUpAt {
			return false, err
		}
		if tries > 0 {
			sleep(ctx, 100*time.Millisecond, nil)
		}
	}
}

// The methods below need Client.mu.

// after counts in quarters of the lease. A hold is renewed after one, and the last is for the work to stop in.
func (h *Hold) after(quarters time.Duration) time.Duration { return h.sent + h.spec.lease/4*quarters }

func (h *Hold) check(t time.Duration) error {
	if t >= h.after(3) {
		h.lose(notRenewed)
	}
	return h.err
}

func (h *Hold) loss(reason string) error { return fmt.Errorf("%w %q: %s", ErrLost, h.name, reason) }

func (h *Hold) lose(reason string) {
	if h.err == nil {
		h.drop(h.loss(reason))
		h.client.leaving[h.token] = h.after(4)
	}
}

func (h *Hold) drop(err error) {
	h.err = err
	h.cancel(err)
	delete(h.client.holds, h.token)
}

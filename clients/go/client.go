// Package beehive is the client of beehive, the lock service inside PostgreSQL. It has locks, leader
// election and jobs that run on one host. It renews leases in the background, and cancels the work's
// context before a lease can end.
package beehive

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
)

var (
	// ErrNotAcquired means that the time given with [Wait] passed without the lock.
	ErrNotAcquired = errors.New("beehive: did not get the lock")
	// ErrLost means that a lock was taken away, or could not be renewed in time. Another holder may have it.
	ErrLost = errors.New("beehive: lost the lock")
	// ErrClosed means that the client has been closed.
	ErrClosed = errors.New("beehive: the client is closed")

	errSettings = errors.New("beehive: the connection string must be key=value pairs, " +
		"or a URL such as postgresql://user@host/database with special characters percent-encoded")
)

// A Client is one node of the lock service. Make one for the process: it is safe for concurrent use,
// and every acquisition is a holder of its own. It has at most two connections, which open on demand.
type Client struct {
	node    string
	links   *links
	now     func() time.Duration
	closing context.Context
	close   context.CancelCauseFunc
	// claimTurn is taken for each claim, so that an attempt that nobody knows of is not one in flight.
	claimTurn turn

	mu sync.Mutex
	upkeep
	threads   int
	schedules map[chan struct{}]string // wakes a schedule, and names its job
	polling   bool
}

// New makes a client from a connection string as pgx takes it. If that is empty, the PG* variables apply.
func New(connString string) (*Client, error) {
	config, err := pgx.ParseConfig(connString)
	if err != nil {
		// pgx cannot always find the password in a string that it cannot parse.
		if strings.Contains(connString, "@") || strings.Contains(strings.ToLower(connString), "password") {
			return nil, errSettings
		}
		return nil, err
	}
	// A part of a mistyped URL would be sent to the server, and shown in errors.
	misread := strings.Contains(config.Database, "://") ||
		strings.Contains(config.Database, "@") && strings.Contains(connString, "/"+config.Database)
	for key := range config.RuntimeParams {
		misread = misread || strings.ContainsAny(key, ":@")
	}
	if misread {
		return nil, errSettings
	}
	return NewWithConfig(config), nil
}

// NewWithConfig makes a client from settings that pgx has parsed, such as pool.Config().ConnConfig.
func NewWithConfig(config *pgx.ConnConfig) *Client {
	host, _ := os.Hostname()
	c := &Client{
		node:      fmt.Sprintf("%s:%d:%s", host, os.Getpid(), rand.Text()[:16]),
		links:     newLinks(config),
		now:       now,
		claimTurn: make(turn, 1),
		schedules: map[chan struct{}]string{},
		upkeep: upkeep{
			holds:    map[int64]*Hold{},
			waiters:  map[string]*waiter{},
			leaving:  map[int64]time.Duration{},
			claiming: map[string]int{},
			begun:    map[int64]bool{},
		},
	}
	c.closing, c.close = context.WithCancelCause(context.Background())
	return c
}

// Close ends waits, elections and jobs with [ErrClosed], and returns at once. Holds go on until they
// are released, and then the client disconnects.
func (c *Client) Close() {
	c.close(ErrClosed)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.tick()
}

// untilClosed gives a context that also ends when the client is closed.
func (c *Client) untilClosed(ctx context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	if c.closing.Err() != nil {
		cancel(ErrClosed)
	}
	stop := context.AfterFunc(c.closing, func() { cancel(ErrClosed) })
	return ctx, func() { stop(); cancel(nil) }
}

// ended gives nil until ctx is done, and then an error that matches both its error and its cause.
func ended(ctx context.Context) error {
	err, cause := ctx.Err(), context.Cause(ctx)
	if err == nil || errors.Is(cause, err) {
		return err
	}
	return fmt.Errorf("%w: %w", err, cause)
}

// sleep ends early if ctx is done or wake, which may be nil, delivers.
func sleep(ctx context.Context, d time.Duration, wake <-chan struct{}) {
	select {
	case <-time.After(d):
	case <-wake:
	case <-ctx.Done():
	}
}

// nudge leaves a signal in a channel that has room for one.
func nudge(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

// A turn is a mutex that serves in order, and that a caller can stop waiting for.
type turn chan struct{}

func (t turn) take(ctx context.Context) error {
	select {
	case t <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (t turn) pass() { <-t }

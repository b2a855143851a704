package beehivegocron

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"beehive"
)

// An Elector is a [gocron.Elector]: only the replica that holds a lock begins jobs. It knows nothing of
// ticks, so one may be lost or repeated when the leader changes. A [Locker] has no such gap.
type Elector struct {
	hold atomic.Pointer[beehive.Hold]
	stop context.CancelFunc
	done chan struct{}
}

// NewElector stands for leader until it is closed. It logs errors with [slog], and keeps trying.
func NewElector(hive *beehive.Client, name string, options ...beehive.LockOption) *Elector {
	ctx, stop := context.WithCancel(context.Background())
	e := &Elector{stop: stop, done: make(chan struct{})}
	lead := func(ctx context.Context, hold *beehive.Hold) error {
		e.hold.Store(hold)
		<-ctx.Done()
		return nil
	}
	go func() {
		defer close(e.done)
		for {
			err := hive.Elect(ctx, name, lead, options...)
			if errors.Is(err, context.Canceled) {
				return
			}
			slog.Error("beehive: cannot stand for leader, and will keep trying", "lock", name, "error", err)
			select {
			case <-time.After(2 * time.Second):
			case <-ctx.Done():
			}
		}
	}()
	return e
}

// IsLeader implements [gocron.Elector].
func (e *Elector) IsLeader(context.Context) error {
	if hold := e.hold.Load(); hold == nil || hold.Err() != nil {
		return ErrNotHere
	}
	return nil
}

// Close resigns. Call it after the scheduler's Shutdown, so that the next leader's jobs do not overlap with these.
func (e *Elector) Close() {
	e.stop()
	<-e.done
}

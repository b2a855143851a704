package beehive

import (
	"context"
	"crypto/tls"
	"errors"
	"regexp"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgconn/ctxwatch"
)

const (
	longestWait = 10 * time.Second
	leastInLine = 5 * time.Second
	idleTime    = 2 * time.Second
	// grace is how long a call may go on after its caller's context has ended.
	grace = time.Second

	greeting = `SELECT pg_backend_pid(),
		EXISTS (SELECT FROM pg_extension WHERE extname = 'beehive')
			AND NOT EXISTS (SELECT FROM pg_proc WHERE proname = 'beehive_attend')`
)

var (
	errOutdated = errors.New("beehive: this client needs beehive 0.3.0 or later: run ALTER EXTENSION beehive UPDATE")

	// Connection failures, exhausted resources, shutdowns, a standby, an update, and conflicts between transactions.
	transientState = regexp.MustCompile(`^(08|53|57|25006|42P16|55P03|40001|40P01)`)
	// PgBouncer has one SQLSTATE for all its refusals.
	poolersRefusal = regexp.MustCompile(`authentication|no such|not allowed`)
)

// transient reports whether the same call may succeed later, perhaps on a new connection.
func transient(err error) bool {
	if e := (*pgconn.PgError)(nil); errors.As(err, &e) {
		return transientState.MatchString(e.Code) && (e.Code != "08P01" || !poolersRefusal.MatchString(e.Message))
	}
	return !errors.Is(err, errOutdated) && !errors.As(err, new(*tls.CertificateVerificationError))
}

func sqlState(err error) string {
	var e interface{ SQLState() string }
	if errors.As(err, &e) {
		return e.SQLState()
	}
	return ""
}

// timeLimit is how long to wait for a reply that takes no waiting on the server.
func timeLimit(lease time.Duration) time.Duration {
	return min(max(lease/4, time.Second), 10*time.Second)
}

// A call is a statement that gives one row.
type call struct {
	sql  string
	args []any
	into []any
	// lease is the shortest that depends on the call, and sets its time limits.
	lease time.Duration
	// renews marks the loop's call, which does not wait for a turn.
	renews bool
	// wait is how long the server may take over it.
	wait time.Duration
	// sending, if set, runs just before the statement is sent, and may change args.
	sending func()
}

// links are a client's connections. Ordinary calls take turns, so the renewing call has at most one ahead of it.
type links struct {
	config *pgx.ConnConfig
	hosts  int
	turn   turn

	mu        sync.Mutex
	all       []*link      // at most two, each until its backend has gone
	line      []chan *link // a nil that is sent says to look again
	connected bool         // ever
	direct    bool
	closed    bool
}

type link struct {
	conn *pgx.Conn
	idle bool
	// stuckAt is when it counts as blocked or hanging, so that a second is opened.
	stuckAt time.Duration
	abandon func()
	spare   *time.Timer
}

func newLinks(config *pgx.ConnConfig) *links {
	config = config.Copy()
	// Unnamed statements take one round trip, and work through any pooler.
	config.DefaultQueryExecMode = pgx.QueryExecModeExec
	config.BuildContextWatcherHandler = func(conn *pgconn.PgConn) ctxwatch.Handler {
		return &pgconn.DeadlineContextWatcherHandler{Conn: conn.Conn()}
	}
	hosts := map[[2]any]bool{{config.Host, config.Port}: true}
	for _, other := range config.Fallbacks {
		hosts[[2]any{other.Host, other.Port}] = true
	}
	if len(hosts) > 1 && config.ValidateConnect == nil {
		config.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsReadWrite
	}
	return &links{config: config, hosts: len(hosts), turn: make(turn, 1)}
}

func (ls *links) state() (connected, direct bool) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	return ls.connected, ls.direct
}

// do makes a call. After an error, the statement may still have taken effect.
func (ls *links) do(ctx context.Context, c call) error {
	limit := timeLimit(c.lease)
	inLine, cancel := context.WithTimeout(ctx, max(limit, leastInLine))
	defer cancel()
	if !c.renews {
		if err := ls.turn.take(inLine); err != nil {
			return err
		}
		defer ls.turn.pass()
	}
	l, err := ls.get(ctx, inLine, c)
	if err != nil {
		return err
	}

	// Giving up on a statement costs its connection, so the caller's context does not do that at once.
	exchange, abandon := context.WithTimeout(context.WithoutCancel(ctx), c.wait+limit)
	defer abandon()
	defer context.AfterFunc(ctx, func() {
		if !c.renews {
			sleep(exchange, grace, nil)
		}
		abandon()
	})()
	ls.mu.Lock()
	l.abandon, l.stuckAt = abandon, now()+limit/4
	if c.wait > 0 {
		l.stuckAt = 0
	}
	ls.lookAgain()
	ls.mu.Unlock()

	if c.sending != nil {
		c.sending()
	}
	err = l.conn.QueryRow(exchange, c.sql, c.args...).Scan(c.into...)

	ls.mu.Lock()
	defer ls.mu.Unlock()
	l.abandon = nil
	// Only a new connection can find a new primary. A busy row or a timeout says nothing against this one.
	if state := sqlState(err); l.conn.IsClosed() || err != nil && transient(err) && state != "55P03" && state != "57014" {
		ls.discard(l, limit/2)
		// What has silenced one connection has probably silenced the other.
		ls.discardIdle()
	} else {
		ls.put(l)
	}
	return err
}

// get gives the connection that is free, or waits for it until it is stuck, and then opens another.
func (ls *links) get(ctx, inLine context.Context, c call) (*link, error) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	for notBefore := time.Duration(0); ; {
		if at := slices.IndexFunc(ls.all, func(l *link) bool { return l.idle }); at >= 0 {
			ls.all[at].idle, ls.all[at].stuckAt = false, forever
			return ls.all[at], nil
		}
		delay := forever
		if len(ls.all) == 0 {
			delay = 0
		} else if len(ls.all) == 1 {
			delay = max(ls.all[0].stuckAt, notBefore) - now()
		}
		if delay <= 0 {
			l, err := ls.open(ctx, c.lease)
			other := slices.IndexFunc(ls.all, func(l *link) bool { return l.idle || l.abandon != nil })
			if err == nil || other < 0 || ctx.Err() != nil {
				return l, err
			}
			// There may be room for only one connection, and then renewals come first.
			if abandon := ls.all[other].abandon; c.renews && abandon != nil {
				abandon()
			}
			notBefore = now() + timeLimit(c.lease)/4
			continue
		}

		handed := make(chan *link, 1)
		ls.line = append(ls.line, handed)
		ls.mu.Unlock()
		var l *link
		select {
		case l = <-handed:
		case <-time.After(delay):
		case <-inLine.Done():
		}
		ls.mu.Lock()
		ls.line = slices.DeleteFunc(ls.line, func(it chan *link) bool { return it == handed })
		if len(handed) > 0 {
			l = <-handed
		}
		if l != nil {
			return l, nil
		}
		if err := inLine.Err(); err != nil {
			return nil, err
		}
	}
}

// open lets go of mu while it connects.
func (ls *links) open(ctx context.Context, lease time.Duration) (*link, error) {
	l := &link{stuckAt: forever}
	ls.all = append(ls.all, l)
	ls.mu.Unlock()
	conn, direct, err := ls.connect(ctx, lease)
	ls.mu.Lock()
	if err != nil {
		ls.forget(l)
		return nil, err
	}
	l.conn, ls.connected, ls.direct = conn, true, direct
	return l, nil
}

func (ls *links) connect(ctx context.Context, lease time.Duration) (conn *pgx.Conn, direct bool, err error) {
	config := ls.config.Copy()
	if config.ConnectTimeout == 0 && ls.hosts > 1 {
		config.ConnectTimeout = min(max(lease/8, time.Second), 5*time.Second)
	} else if config.ConnectTimeout == 0 {
		config.ConnectTimeout = max(timeLimit(lease), 2*time.Second)
	}
	ctx, cancel := context.WithTimeout(ctx, time.Duration(ls.hosts)*config.ConnectTimeout+timeLimit(lease))
	defer cancel()
	if conn, err = pgx.ConnectConfig(ctx, config); err != nil {
		return nil, false, err
	}
	var pid uint32
	var outdated bool
	if err = conn.QueryRow(ctx, greeting).Scan(&pid, &outdated); err == nil && outdated {
		err = errOutdated
	}
	if err != nil {
		conn.Close(ctx)
		return nil, false, err
	}
	// A pooler makes up the process id that it gives at the start.
	return conn, pid == conn.PgConn().PID(), nil
}

// close disconnects now, and after each later call.
func (ls *links) close() {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	ls.closed = true
	ls.discardIdle()
}

// The methods below need mu.

func (ls *links) put(l *link) {
	if len(ls.line) > 0 {
		l.stuckAt = forever
		ls.line[0] <- l
		ls.line = ls.line[1:]
		return
	}
	l.idle = true
	if l.spare != nil {
		l.spare.Stop()
	}
	if ls.closed {
		ls.discardIdle()
	} else if len(ls.all) > 1 {
		l.spare = time.AfterFunc(idleTime, func() {
			ls.mu.Lock()
			defer ls.mu.Unlock()
			if l.idle && slices.ContainsFunc(ls.all, func(it *link) bool { return it != l && (it.idle || it.abandon != nil) }) {
				ls.discard(l, grace)
			}
		})
	}
}

func (ls *links) discardIdle() {
	for _, l := range ls.all {
		if l.idle {
			ls.discard(l, grace)
		}
	}
}

// discard closes a connection. A backend that waits for a standby outlives its socket, so after a call
// that was given up, pgx sends a cancel request and waits for the server to hang up.
func (ls *links) discard(l *link, patience time.Duration) {
	l.idle, l.stuckAt = false, 0
	ls.lookAgain()
	go func() {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		l.conn.Close(ctx)
		sleep(ctx, patience, l.conn.PgConn().CleanupDone())
		l.conn.PgConn().Conn().Close()
		ls.mu.Lock()
		defer ls.mu.Unlock()
		ls.forget(l)
	}()
}

func (ls *links) forget(l *link) {
	ls.all = slices.DeleteFunc(ls.all, func(it *link) bool { return it == l })
	ls.lookAgain()
}

func (ls *links) lookAgain() {
	for _, handed := range ls.line {
		handed <- nil
	}
	ls.line = nil
}

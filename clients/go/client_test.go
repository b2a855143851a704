package beehive

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"beehive/internal/testdb"
)

const state = "SELECT state FROM beehive_status($1)"

var must = testdb.Must

func connect(t *testing.T, settings string) *Client {
	hive, err := New(settings)
	must(t, err)
	t.Cleanup(hive.Close)
	return hive
}

func acquire(t *testing.T, hive *Client, options ...LockOption) *Hold {
	hold, err := hive.Acquire(t.Context(), t.Name(), options...)
	must(t, err)
	t.Cleanup(func() { hold.Release() })
	return hold
}

func wantError(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got %v, not %v", err, want)
	}
}

// silentPort accepts connections, and never answers.
func silentPort(t *testing.T) int {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { listener.Close() })
	return listener.Addr().(*net.TCPAddr).Port
}

func TestAHoldIsLostOnWakingFromASuspension(t *testing.T) {
	testdb.Open(t)
	hive := connect(t, "")
	var suspended atomic.Int64
	hive.now = func() time.Duration { return now() + time.Duration(suspended.Load()) }
	hold := acquire(t, hive, Lease(time.Hour))
	suspended.Store(int64(time.Hour))
	<-hold.Context().Done()
	wantError(t, context.Cause(hold.Context()), ErrLost)
	wantError(t, hold.Release(), ErrLost)
}

func TestARecallIsTheCauseAndBothErrorsAreReturned(t *testing.T) {
	db := testdb.Open(t)
	err := connect(t, "").WithLock(t.Context(), t.Name(), func(ctx context.Context, _ *Hold) error {
		db.Text("SELECT beehive_recall($1, reason => 'stuck')", t.Name())
		<-ctx.Done()
		if cause := context.Cause(ctx); !strings.Contains(cause.Error(), "stuck") {
			t.Errorf("the cause is %v", cause)
		}
		return ctx.Err()
	}, Lease(4*time.Second))
	wantError(t, err, ErrLost)
	wantError(t, err, context.Canceled)
}

func TestAHoldOutlivesItsWaitsContextAndItsClient(t *testing.T) {
	db, hive := testdb.Open(t), connect(t, "application_name=closing")
	ctx, cancel := context.WithCancel(t.Context())
	hold, err := hive.Acquire(ctx, t.Name(), Lease(8*time.Second), Description("d"), Metadata(map[string]int{"n": 1}))
	must(t, err)
	cancel()
	waited := make(chan error)
	go func() { _, err := hive.Acquire(t.Context(), t.Name()); waited <- err }()
	db.Await("1", "SELECT count(*) FROM beehive_requests WHERE name = $1", t.Name())
	hive.Close()
	wantError(t, <-waited, ErrClosed)
	db.Await(`d {"n": 1}`, `SELECT max(description || ' ' || metadata::text) FROM beehive_held_locks
		WHERE name = $1 AND renewed_at > $2`, t.Name(), db.Text("SELECT now()::text"))
	must(t, hold.Context().Err())
	must(t, hold.Release())
	must(t, hold.Release())
	db.Await("free", state, t.Name())
	db.Await("0", "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'closing'")
}

func TestAPanicReleasesTheLock(t *testing.T) {
	db := testdb.Open(t)
	defer func() {
		if value, got := recover(), db.Text(state, t.Name()); value != "planned" || got != "free" {
			t.Errorf("recovered %v, and the lock is %s", value, got)
		}
	}()
	connect(t, "").WithLock(t.Context(), t.Name(), func(context.Context, *Hold) error { panic("planned") })
}

func TestWaitingForOnesOwnLockIsAnError(t *testing.T) {
	testdb.Open(t)
	hive := connect(t, "")
	ctx := acquire(t, hive).Context()
	if _, err := hive.Acquire(ctx, t.Name()); err == nil || !strings.Contains(err.Error(), "itself") {
		t.Fatal(err)
	}
	_, err := hive.Acquire(ctx, t.Name(), Wait(0))
	wantError(t, err, ErrNotAcquired)
}

func TestAGuardOfDatabaseSQLFailsTheCommitAfterALoss(t *testing.T) {
	db := testdb.Open(t)
	hold := acquire(t, connect(t, ""))
	tx, err := db.Begin()
	must(t, err)
	must(t, hold.GuardSQL(t.Context(), tx))
	db.Text("SELECT beehive_force_unlock($1)", t.Name())
	if err := tx.Commit(); sqlState(err) != "55000" {
		t.Fatal(err)
	}
	tx, err = db.Begin()
	must(t, err)
	defer tx.Rollback()
	wantError(t, hold.GuardSQL(t.Context(), tx), ErrLost)
	wantError(t, context.Cause(hold.Context()), ErrLost)
}

func TestASilentFirstHostDoesNotCostTheHold(t *testing.T) {
	db := testdb.Open(t)
	hosts := fmt.Sprintf("host=127.0.0.1,127.0.0.1 port=%d,%s application_name=two", silentPort(t), os.Getenv("PGPORT"))
	hold := acquire(t, connect(t, hosts), Lease(10*time.Second))
	db.Await("1", "SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity WHERE application_name = 'two'")
	db.Await("true", "SELECT renewed_at > acquired_at FROM beehive_held_locks WHERE name = $1", t.Name())
	must(t, hold.Release())
}

func TestAContextEndsAWaitForASilentServer(t *testing.T) {
	testdb.Open(t)
	hive := connect(t, fmt.Sprintf("host=127.0.0.1 port=%d connect_timeout=3600", silentPort(t)))
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, err := hive.Acquire(ctx, t.Name())
	wantError(t, err, context.DeadlineExceeded)
}

func TestMistakesFailAtOnce(t *testing.T) {
	testdb.Open(t)
	ctx, work := t.Context(), func(context.Context, *Run) error { panic("it ran") }
	hive, astray := connect(t, ""), connect(t, "dbname=absent")
	second := func(_ any, err error) error { return err }
	for want, err := range map[string]error{
		"3D000":         astray.Schedule(ctx, "j", "* * * * *", work),
		"absent":        second(astray.Acquire(ctx, "x")),
		"22023":         hive.Schedule(ctx, "j", "61 * * * *", work),
		"the tick":      second(hive.Once(ctx, "j", time.Time{}, work)),
		"100 ms":        second(hive.Acquire(ctx, "x", Lease(30))),
		"a path cannot": second(hive.Acquire(ctx, "x", Path(), Shared())),
		"json":          second(hive.Acquire(ctx, "x", Metadata(work))),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, not %s", err, want)
		}
	}
}

func TestAMistypedURLIsRefusedWithoutItsPassword(t *testing.T) {
	for _, url := range []string{
		"postgresql+psycopg://app:secret@localhost/db",
		"postgresql+psycopg://app:secret@localhost/db?sslmode=disable",
		"postgresql://app:123/secret@localhost/db",
		"postgresql://app:secret#@localhost:port/db",
		"dbname=postgresql://app:secret@localhost/db",
		"password = secret port=x",
	} {
		if _, err := New(url); err == nil || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s: %v", url, err)
		}
	}
}

func TestAScheduleOutlivesWhateverItsWorkDoes(t *testing.T) {
	db, hive := testdb.Open(t), connect(t, "")
	served := make(chan error)
	go func() {
		served <- hive.Schedule(t.Context(), t.Name(), "@yearly", func(_ context.Context, run *Run) error {
			switch run.Attempt {
			case 1:
				panic("planned")
			case 2:
				runtime.Goexit()
			case 3:
				return errors.New("\x00\xff" + strings.Repeat("é", 10_000))
			}
			return nil
		}, MaxAttempts(4), Backoff(time.Millisecond), TimeZone("Asia/Tokyo"), CatchUp(400*24*time.Hour), Overlap())
	}()
	db.Await("failed failed failed succeeded",
		"SELECT string_agg(state, ' ' ORDER BY attempt) FROM beehive_job_runs WHERE job = $1", t.Name())
	hive.Close()
	wantError(t, <-served, ErrClosed)
}

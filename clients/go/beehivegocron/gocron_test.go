package beehivegocron_test

import (
	"errors"
	"runtime"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"beehive"
	"beehive/beehivegocron"
	"beehive/internal/testdb"

	"github.com/go-co-op/gocron/v2"
	"github.com/google/uuid"
	"github.com/jonboulle/clockwork"
)

var must = testdb.Must

// lateClock is that of a host whose time is behind.
type lateClock struct {
	clockwork.Clock
	by time.Duration
}

func (c lateClock) Now() time.Time { return c.Clock.Now().Add(-c.by) }

func connect(t *testing.T) *beehive.Client {
	hive, err := beehive.New("")
	must(t, err)
	t.Cleanup(hive.Close)
	return hive
}

func replica(t *testing.T, late time.Duration, when gocron.JobDefinition, task any, options ...gocron.JobOption) gocron.Scheduler {
	scheduler, err := beehivegocron.NewLocker(connect(t)).NewScheduler(gocron.WithClock(lateClock{clockwork.NewRealClock(), late}))
	must(t, err)
	_, err = scheduler.NewJob(when, gocron.NewTask(task), append(options, gocron.WithName(t.Name()))...)
	must(t, err)
	scheduler.Start()
	t.Cleanup(func() { scheduler.Shutdown() })
	return scheduler
}

func TestReplicasWhoseTimersDifferRunATickOnce(t *testing.T) {
	t.Parallel()
	for name, when := range map[string]gocron.JobDefinition{
		"cron":     gocron.CronJob("*/2 * * * * *", true),
		"every":    gocron.CronJob("@every 2s", false),
		"duration": gocron.DurationJob(2 * time.Second),
	} {
		t.Run(name, func(t *testing.T) {
			db := testdb.Open(t)
			var runs atomic.Int64
			var replicas []gocron.Scheduler
			for _, late := range []time.Duration{0, 1300 * time.Millisecond, 2600 * time.Millisecond} {
				singleton := gocron.WithSingletonMode(gocron.LimitModeReschedule)
				replicas = append(replicas, replica(t, late, when, func() { runs.Add(1) }, singleton))
			}
			succeeded := "FROM beehive_job_runs WHERE job = $1 AND state = 'succeeded'"
			db.Await("true", "SELECT count(*) >= 3 "+succeeded, t.Name())
			db.Text("SELECT beehive_job_pause($1)", t.Name())
			db.Await("true", "SELECT count(*) > 0 FROM beehive_job_runs WHERE job = $1 AND state = 'skipped'", t.Name())
			for _, scheduler := range replicas {
				must(t, scheduler.Shutdown())
			}
			ticks := db.Text("SELECT count(DISTINCT scheduled_at) "+succeeded+" AND extract(epoch FROM scheduled_at) % 2 = 0", t.Name())
			if ticks != strconv.FormatInt(runs.Load(), 10) {
				t.Fatalf("%d runs for %s ticks", runs.Load(), ticks)
			}
		})
	}
}

func TestALongIntervalRunsAtOnceAndItsErrorIsRecorded(t *testing.T) {
	db := testdb.Open(t)
	replica(t, 0, gocron.DurationJob(1000*time.Hour), func() error { return errors.New("planned") },
		gocron.WithStartAt(gocron.WithStartImmediately()))
	db.Await("failed planned", "SELECT max(state || ' ' || error) FROM beehive_job_runs WHERE job = $1", t.Name())
}

func TestATaskThatDoesNotReturnHasNotSucceeded(t *testing.T) {
	db := testdb.Open(t)
	replica(t, 0, gocron.DurationJob(time.Hour), runtime.Goexit, gocron.WithStartAt(gocron.WithStartImmediately()))
	db.Await("failed", "SELECT max(state) FROM beehive_job_runs WHERE job = $1", t.Name())
}

func TestATriggerIsRunAndLaterTicksAreToo(t *testing.T) {
	db := testdb.Open(t)
	replica(t, 0, gocron.DurationJob(time.Second), func() {})
	db.Await("1", "SELECT count(*) FROM beehive_schedules WHERE job = $1", t.Name())
	run := db.Text("SELECT beehive_job_trigger($1)", t.Name())
	db.Await("succeeded", "SELECT max(state) FROM beehive_job_runs WHERE name = $1", run)
	db.Await("true", "SELECT max(scheduled_at) > $2 FROM beehive_job_runs WHERE job = $1 AND state = 'succeeded'",
		t.Name(), db.Text("SELECT now()::text"))
}

func TestRunNowDoesNotUseUpTheNextTick(t *testing.T) {
	testdb.Open(t)
	result := make(chan error, 1)
	listener := gocron.AfterLockError(func(_ uuid.UUID, _ string, err error) { result <- err })
	scheduler := replica(t, 0, gocron.DurationJob(time.Hour), func() { result <- nil }, gocron.WithEventListeners(listener))
	must(t, scheduler.Jobs()[0].RunNow())
	if err := <-result; !errors.Is(err, beehivegocron.ErrNoTick) {
		t.Fatal(err)
	}
}

func TestOnlyTheLeaderRunsJobsUntilItResigns(t *testing.T) {
	db := testdb.Open(t)
	ran := make(chan int, 10_000)
	var schedulers []gocron.Scheduler
	var electors []*beehivegocron.Elector
	for n := range 2 {
		elector := beehivegocron.NewElector(connect(t), t.Name())
		defer elector.Close()
		scheduler, err := gocron.NewScheduler(gocron.WithDistributedElector(elector))
		must(t, err)
		defer scheduler.Shutdown()
		_, err = scheduler.NewJob(gocron.DurationJob(50*time.Millisecond), gocron.NewTask(func() { ran <- n }))
		must(t, err)
		scheduler.Start()
		schedulers, electors = append(schedulers, scheduler), append(electors, elector)
	}
	db.Await("1", "SELECT count(*) FROM beehive_requests WHERE name = $1", t.Name())
	leader := <-ran
	for range 5 {
		if <-ran != leader {
			t.Fatal("both replicas ran the job")
		}
	}
	must(t, schedulers[leader].Shutdown())
	electors[leader].Close()
	if electors[leader].IsLeader(t.Context()) == nil {
		t.Fatal("it leads after resigning")
	}
	for <-ran == leader {
	}
}

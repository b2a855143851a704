package beehive;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.IOException;
import java.sql.SQLException;
import java.time.Duration;
import java.time.Instant;
import java.time.Year;
import java.time.ZoneId;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.Future;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.atomic.AtomicInteger;
import org.junit.jupiter.api.Test;
import org.postgresql.ds.PGSimpleDataSource;

class JobTest extends Fixture {
  private static final ZoneId TOKYO = ZoneId.of("Asia/Tokyo");

  /** With a yearly schedule one run is due, and no other for as long as a test takes. */
  private static final JobOptions OPTIONS =
      JobOptions.defaults()
          .catchUp(Duration.ofDays(400))
          .backoff(Duration.ofMillis(50))
          .maxAttempts(4)
          .backfill(false)
          .overlap(false)
          .timeZone(TOKYO)
          .lease(LEASE);

  @Test
  void failuresLossesAndInterruptsAreRecordedAndTriedAgain() {
    AtomicInteger attempts = new AtomicInteger();
    Job job =
        run -> {
          attempts.incrementAndGet();
          assertEquals(Year.now(TOKYO).atDay(1).atStartOfDay(TOKYO).toInstant(), run.scheduledAt());
          if (run.attempt() == 1) {
            throw new IOException("disk\0 full");
          } else if (run.attempt() == 2) {
            waitForRenewal(run.hold());
            force(run.hold().name());
            eventually(() -> !run.hold().isHeld());
          } else if (attempts.get() == 3) {
            throw new InterruptedException();
          } else {
            Thread.currentThread().interrupt();
          }
        };
    for (int deployment = 0; deployment < 2; deployment++) {
      assertThrows(InterruptedException.class, () -> hive.schedule("j", "@yearly", OPTIONS, job));
    }
    assertEquals(
        "failed java.io.IOException: disk full, abandoned,"
            + " interrupted java.lang.InterruptedException, succeeded",
        value(
            "SELECT string_agg(concat_ws(' ', state, error), ', ' ORDER BY started_at)"
                + " FROM beehive_job_runs WHERE job = 'j'"));
  }

  @Test
  void scheduleOutlivesAnError() {
    Job job =
        run -> {
          if (run.attempt() == 1) {
            throw new StackOverflowError();
          }
          Thread.currentThread().interrupt();
        };
    assertThrows(InterruptedException.class, () -> hive.schedule("e", "@yearly", OPTIONS, job));
    assertEquals("failed,succeeded", states("e"));
  }

  @Test
  void twoSchedulesOfOneClientDoNotShareAnAttempt() throws Exception {
    AtomicInteger attempts = new AtomicInteger();
    Job job =
        run -> {
          attempts.incrementAndGet();
          waitForRenewal(run.hold());
        };
    serve(hive, "t", job);
    serve(hive, "t", job);
    eventually(() -> "succeeded".equals(states("t")));
    assertEquals(1, attempts.get());
  }

  @Test
  void scheduleWaitsForServerThatIsDown() throws Exception {
    try (Relay relay = new Relay();
        Beehive client = new Beehive(relay.source(""))) {
      relay.refuses = true;
      Future<?> schedule = serve(client, "d", run -> {});
      eventually(() -> relay.visits.get() > 2 || schedule.isDone());
      assertFalse(schedule.isDone());
      client.serve("d2", "@yearly", OPTIONS, run -> {});
      relay.refuses = false;
      eventually(() -> "succeeded".equals(states("d")) && "succeeded".equals(states("d2")));
    }
    PGSimpleDataSource stranger = dataSource();
    stranger.setUser("stranger");
    assertThrows(
        BeehiveException.class,
        () -> new Beehive(stranger).schedule("d", "@yearly", OPTIONS, run -> {}));
  }

  @Test
  void servedJobIsInterruptedByCancelAndDelaysNoOther() throws Exception {
    BlockingQueue<Run> runs = new LinkedBlockingQueue<>();
    JobOptions options = JobOptions.defaults().lease(Duration.ofHours(1));
    // The loop's call is then blocked on the server when the attempt is granted.
    final Hold blocker = hive.acquire("blocker", LockOptions.exclusive());
    final Future<Hold> waiter =
        threads.submit(() -> hive.acquire("blocker", LockOptions.exclusive()));
    eventually(() -> queued() == 1);
    hive.serve("hung", "0 0 29 2 *", options, hang(runs));
    String name = value("SELECT beehive_job_trigger('hung')");
    Run run = runs.take();
    assertEquals(Instant.parse(name.substring("hung@".length())), run.scheduledAt());

    hive.serve("quick", "@yearly", OPTIONS, it -> {});
    eventually(() -> "succeeded".equals(states("quick")));

    value("SELECT beehive_job_cancel('hung', 'wrong \"input\"')");
    eventually(() -> "cancelled".equals(states("hung")));
    assertTrue(run.hold().lost(null).getMessage().contains("wrong \"input\""));
    blocker.close();
    waiter.get().close();
  }

  @Test
  void closeGivesRunningAttemptBack() throws Exception {
    BlockingQueue<Run> runs = new LinkedBlockingQueue<>();
    Schedule schedule = hive.serve("c", "@yearly", OPTIONS, hang(runs));
    runs.take();
    schedule.close();
    assertEquals("interrupted", states("c"));
    hive.serve("c", "@yearly", OPTIONS, hang(runs));
    runs.take();
    hive.close();
    assertEquals("interrupted,interrupted", states("c"));
    assertThrows(IllegalStateException.class, () -> hive.serve("c", "@yearly", OPTIONS, it -> {}));
  }

  @Test
  void interruptDoesNotHideTheEndOfTheWaitForTheFirstClaim() throws Exception {
    Node node = new Node(dataSource());
    JobOptions brief = JobOptions.defaults().lease(Duration.ofMillis(100));
    Schedule schedule = new Schedule(node.scheduler, "n", "0 0 29 2 *", brief, run -> {}, false);
    Thread caller = new Thread(() -> node.scheduler.serve(schedule));
    // The claim cannot be sent, so only the close can end the wait.
    synchronized (node.links) {
      caller.start();
      eventually(() -> caller.getState() == Thread.State.TIMED_WAITING);
      synchronized (node.scheduler) {
        caller.interrupt();
        eventually(() -> caller.getState() == Thread.State.BLOCKED);
        schedule.close();
      }
      caller.join();
    }
    node.close();
  }

  @Test
  void tickWaitsForServerThatIsDownForOneLease() throws Exception {
    try (Relay relay = new Relay();
        Beehive client = new Beehive(relay.source(""))) {
      relay.refuses = true;
      JobOptions brief = JobOptions.defaults().lease(Duration.ofMillis(200));
      assertThrows(BeehiveException.class, () -> client.once("o", Instant.now(), brief, run -> {}));
      int visits = relay.visits.get();
      Future<Boolean> tick = threads.submit(() -> client.once("o", Instant.now(), run -> {}));
      eventually(() -> relay.visits.get() > visits);
      relay.refuses = false;
      assertTrue(tick.get());
      assertEquals("succeeded", states("o"));
    }
  }

  @Test
  void tickThatIsInterruptedOrCancelledThrows() {
    Instant at = Instant.now();
    Job interrupted =
        run -> {
          throw new InterruptedException();
        };
    assertThrows(InterruptedException.class, () -> hive.once("i", at, interrupted));
    assertFalse(Thread.interrupted());
    assertEquals("interrupted", states("i"));

    Job cancelled = run -> value("SELECT beehive_job_cancel('k')");
    assertThrows(LockLostException.class, () -> hive.once("k", at, cancelled));
    assertEquals("cancelled", states("k"));
  }

  private static Job hang(BlockingQueue<Run> runs) {
    return run -> {
      runs.add(run);
      new CountDownLatch(1).await();
    };
  }

  private Future<?> serve(Beehive client, String name, Job job) {
    return threads.submit(
        () -> {
          client.schedule(name, "@yearly", OPTIONS, job);
          return null;
        });
  }

  private String states(String job) {
    return value(
        "SELECT string_agg(state, ',' ORDER BY started_at)"
            .concat(" FROM beehive_job_runs WHERE job = '%s' AND state <> 'triggered'")
            .formatted(job));
  }

  @Test
  void badScheduleFailsAtOnce() {
    Throwable error =
        assertThrows(
            BeehiveException.class, () -> hive.schedule("j", "61 * * * *", OPTIONS, run -> {}));
    assertEquals("22023", ((SQLException) error.getCause()).getSQLState());
    assertThrows(BeehiveException.class, () -> hive.serve("j", "61 * * * *", OPTIONS, run -> {}));
  }
}

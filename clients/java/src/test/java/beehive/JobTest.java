package beehive;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;

import java.io.IOException;
import java.sql.SQLException;
import java.time.Duration;
import java.time.Year;
import java.time.ZoneId;
import java.util.concurrent.Future;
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
    Job job =
        run -> {
          assertEquals(Year.now(TOKYO).atDay(1).atStartOfDay(TOKYO).toInstant(), run.scheduledAt());
          if (run.attempt() == 1) {
            throw new IOException("disk\0 full");
          } else if (run.attempt() == 2) {
            waitForRenewal(run.hold());
            force(run.hold().name());
            eventually(() -> !run.hold().isHeld());
          } else if (run.attempt() == 3) {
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
            + " failed java.lang.InterruptedException, succeeded",
        value(
            "SELECT string_agg(concat_ws(' ', state, error), ', ' ORDER BY attempt)"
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
      relay.refuses = false;
      eventually(() -> "succeeded".equals(states("d")));
    }
    PGSimpleDataSource stranger = dataSource();
    stranger.setUser("stranger");
    assertThrows(
        BeehiveException.class,
        () -> new Beehive(stranger).schedule("d", "@yearly", OPTIONS, run -> {}));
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
        "SELECT string_agg(state, ',' ORDER BY attempt) FROM beehive_job_runs WHERE job = '%s'"
            .formatted(job));
  }

  @Test
  void badScheduleFailsAtOnce() {
    Throwable error =
        assertThrows(
            BeehiveException.class, () -> hive.schedule("j", "61 * * * *", OPTIONS, run -> {}));
    assertEquals("22023", ((SQLException) error.getCause()).getSQLState());
  }
}

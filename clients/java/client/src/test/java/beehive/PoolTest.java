package beehive;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.zaxxer.hikari.HikariDataSource;
import java.sql.Connection;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Future;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;

/** With the application's own pool, set up as frameworks do. */
class PoolTest extends Fixture {
  private final HikariDataSource pool = new HikariDataSource();
  private final Beehive pooled = new Beehive(pool);

  PoolTest() {
    pool.setDataSource(dataSource());
    pool.setMaximumPoolSize(3);
    pool.setAutoCommit(false);
  }

  @AfterEach
  void closePool() {
    pooled.close();
    pool.close();
  }

  private int borrowed() {
    return pool.getHikariPoolMXBean().getActiveConnections();
  }

  @Test
  void holdersRenewAndWaitersAreServedWhileTheApplicationHasTheRestOfThePool() throws Exception {
    List<Future<Boolean>> waiters = new ArrayList<>();
    Hold hold = pooled.acquire("x", BRIEF);
    try (Connection last = pool.getConnection()) {
      for (int n = 0; n < 10; n++) {
        waiters.add(threads.submit(this::takeTurn));
      }
      eventually(() -> queued() == 10);
      waitForRenewal(hold);
      hold.close();
      for (Future<Boolean> waiter : waiters) {
        assertTrue(waiter.get());
      }
      assertTrue(last.isValid(0));
    }
    eventually(() -> borrowed() == 0);
  }

  @Test
  void oneConnectionIsEnoughWhenThePoolHasNoSecond() throws Exception {
    pool.setMaximumPoolSize(1);
    Hold hold = pooled.acquire("x", LockOptions.exclusive());
    final Future<Boolean> waiter = threads.submit(this::takeTurn);
    eventually(() -> queued() == 1);
    pooled.acquire("free", BRIEF, Duration.ZERO).close();
    waitForRenewal(hold);
    hold.close();
    assertTrue(waiter.get());
  }

  private boolean takeTurn() throws InterruptedException {
    try (Hold hold = pooled.acquire("x", BRIEF)) {
      return hold.isHeld();
    }
  }

  @Test
  void connectionsThatBreakAreReplaced() throws Exception {
    try (Hold hold = pooled.acquire("x", BRIEF.lease(LEASE.multipliedBy(2)))) {
      value(
          "SELECT count(pg_terminate_backend(pid, 60000)) FROM pg_stat_activity"
              + " WHERE datname = current_database() AND pid <> pg_backend_pid()");
      waitForRenewal(hold);
    }
    eventually(() -> borrowed() == 0);
  }

  @Test
  void thousandHoldsShareOneConnectionWhichClosingGivesBack() throws Exception {
    List<Hold> holds = new ArrayList<>();
    for (int n = 0; n < 1000; n++) {
      holds.add(pooled.acquire("many " + n, BRIEF.lease(LEASE.multipliedBy(2))));
    }
    waitForRenewal(holds.get(999));
    eventually(() -> borrowed() == 1);
    holds.forEach(Hold::close);
    pooled.close();
    eventually(() -> borrowed() == 0);
  }
}

package beehive;

import static org.junit.jupiter.api.Assertions.assertTrue;

import com.zaxxer.hikari.HikariDataSource;
import java.util.concurrent.Future;
import javax.sql.DataSource;
import org.junit.jupiter.api.Test;

/** The first of two hosts goes silent, and the DataSource has no timeouts of its own. */
class SilentHostTest extends Fixture {
  private static final String SECOND = ",127.0.0.1:" + dataSource().getPortNumbers()[0];
  private static final LockOptions OPTIONS = BRIEF.lease(LEASE.multipliedBy(3));

  @Test
  void holderAndWaiterMoveToTheSecond() throws Exception {
    try (Relay first = new Relay()) {
      outlast(first, first.source(SECOND));
    }
  }

  @Test
  void deadConnectionsOfPoolAreNotTriedInTurn() throws Exception {
    try (Relay first = new Relay();
        HikariDataSource pool = new HikariDataSource()) {
      pool.setDataSource(first.source(SECOND));
      pool.setMaximumPoolSize(10);
      pool.getConnection().close();
      eventually(() -> pool.getHikariPoolMXBean().getIdleConnections() == 10);
      outlast(first, pool);
    }
  }

  private void outlast(Relay first, DataSource source) throws Exception {
    try (Beehive client = new Beehive(source)) {
      Future<Hold> waiter;
      try (Hold hold = client.acquire("x", OPTIONS)) {
        waiter = threads.submit(() -> client.acquire("x", OPTIONS));
        eventually(() -> queued() == 1);
        waitForRenewal(hold);
        first.isSilent = true;
        String end = value("SELECT clock_timestamp() + lease FROM beehive_held_locks");
        eventually(() -> value("SELECT clock_timestamp() > '" + end + "'").equals("t"));
        assertTrue(hold.isHeld());
      }
      waiter.get().close();
    }
  }
}

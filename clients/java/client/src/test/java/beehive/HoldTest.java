package beehive;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.SQLException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Future;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.function.Executable;
import org.postgresql.ds.PGSimpleDataSource;

class HoldTest extends Fixture {
  @Test
  void recallGivesItsReason() throws Exception {
    Hold hold = hive.acquire("recalled", BRIEF);
    value("SELECT beehive_recall('recalled', reason => 'the disk is full')");
    eventually(() -> !hold.isHeld());
    assertEquals(
        "lost the lock \"recalled\": recalled: the disk is full",
        assertThrows(LockLostException.class, hold::close).getMessage());
  }

  @Test
  void textAndOptionsReachTheServerWhole() throws Exception {
    String name = "ö'\"{a,b}\\ ? 🐝\n\1";
    LockOptions options = LockOptions.permits(3).lease(LEASE).description(name).metadata("[1]");
    try (Hold hold = hive.acquire(name, options)) {
      assertEquals(
          String.join("|", name, "00:00:06", "3", name, "[1]"),
          value(
              "SELECT concat_ws('|', name, lease, permits, description, metadata)"
                  + " FROM beehive_held_locks"));
      waitForRenewal(hold);
    }
  }

  @Test
  void waiterWithShortLeaseJoinsCallThatIsBlockedForAnother() throws Exception {
    LockOptions lasting = LockOptions.exclusive().lease(Duration.ofHours(1));
    value("SELECT beehive_acquire(n, 'rival', lease => '1 h') FROM unnest('{x,y}'::text[]) n");
    final Future<Hold> first = threads.submit(() -> hive.acquire("x", lasting));
    eventually(() -> queued() == 1);
    final Future<Hold> second = threads.submit(() -> hive.acquire("y", BRIEF));
    eventually(() -> queued() == 2);
    String end = value("SELECT clock_timestamp() + '" + LEASE + "'");
    while (value("SELECT clock_timestamp() < '" + end + "'").equals("t")) {
      assertEquals(2, queued());
      Thread.sleep(50);
    }
    value("SELECT beehive_release_node('rival')");
    first.get().close();
    second.get().close();
  }

  @Test
  void holdThatNobodyWantsIsReleased() throws Exception {
    try (Hold hold = hive.acquire("x", BRIEF)) {
      value(
          "SELECT beehive_acquire(E', ö\"]}\\\\\\n\\001', node, thread => 'null', lease => '1 h')"
              + " FROM beehive_held_locks");
      eventually(() -> held().equals(hold.name()));
    }
  }

  @Test
  void waitingForeverForOwnHoldIsAnError() throws Exception {
    try (Hold hold = hive.acquire("x", BRIEF)) {
      assertThrows(IllegalStateException.class, () -> hive.acquire("x", BRIEF));
      assertThrows(IllegalStateException.class, hive.getLockForName("x")::lock);
      assertThrows(IllegalStateException.class, () -> hive.acquire("x", LockOptions.permits(3)));
      assertThrows(NotAcquiredException.class, () -> hive.acquire("x", BRIEF, LEASE.dividedBy(60)));
      assertTrue(hold.isHeld());
    }
    try (Hold first = hive.acquire("x", LockOptions.shared());
        Hold second = hive.acquire("x", LockOptions.shared())) {
      assertTrue(first.token() < second.token());
    }
  }

  @Test
  void holdIsLostOnWakingFromSuspension() throws Exception {
    Hold hold = hive.acquire("x", LockOptions.exclusive().lease(Duration.ofHours(1)));
    CompletableFuture<Void> told = new CompletableFuture<>();
    hold.onLoss(() -> told.complete(null));
    synchronized (Time.class) {
      Time.wallClock = () -> System.currentTimeMillis() + Duration.ofHours(2).toMillis();
    }
    told.get();
    assertThrows(LockLostException.class, hold::close);
  }

  @Test
  void noMessageHasThePassword() {
    for (String url :
        List.of("jdbc:postgres://app:secret@127.0.0.1/db", "jdbc:postgres:db?password=secret")) {
      PGSimpleDataSource mistaken =
          new PGSimpleDataSource() {
            private static final long serialVersionUID = 1;

            @Override
            public Connection getConnection() throws SQLException {
              return DriverManager.getConnection(url);
            }
          };
      Executable schedule =
          () -> new Beehive(mistaken).schedule("j", "@daily", JobOptions.defaults(), run -> {});
      Throwable error = assertThrows(BeehiveException.class, schedule);
      for (; error != null; error = error.getCause()) {
        assertFalse(error.toString().contains("secret"), error.toString());
      }
    }
  }

  @Test
  void badArgumentsAndFirstConnectionsFailAtOnce() {
    assertThrows(IllegalArgumentException.class, () -> BRIEF.lease(Duration.ofMillis(30)));
    assertEquals("22023", stateOfFailure(hive, ""));
    PGSimpleDataSource missing = dataSource();
    missing.setDatabaseName("missing");
    assertEquals("3D000", stateOfFailure(new Beehive(missing), "x"));
  }

  private static String stateOfFailure(Beehive client, String name) {
    Throwable error = assertThrows(BeehiveException.class, client.getLockForName(name)::lock);
    return ((SQLException) error.getCause()).getSQLState();
  }

  @Test
  void tryIsNotRefusedBecauseAnIdleConnectionDied() throws Exception {
    try (Hold other = hive.acquire("other", LockOptions.exclusive())) {
      value(
          "SELECT count(pg_terminate_backend(pid, 60000)) FROM pg_stat_activity"
              + " WHERE datname = current_database() AND pid <> pg_backend_pid()");
      hive.acquire("x", BRIEF, Duration.ZERO).close();
      assertTrue(other.isHeld());
    }
  }

  @Test
  void guardCommitsOnlyWhileTheHoldLasts() throws Exception {
    Hold hold = hive.acquire("x", LockOptions.exclusive().lease(Duration.ofHours(1)));
    try (Connection connection = dataSource().getConnection()) {
      assertThrows(IllegalStateException.class, () -> hold.guard(connection));
      connection.setAutoCommit(false);
      hold.guard(connection);
      connection.commit();

      hold.guard(connection);
      force("x");
      assertEquals("55000", assertThrows(SQLException.class, connection::commit).getSQLState());
      assertThrows(LockLostException.class, () -> hold.guard(connection));
    }
    assertFalse(hold.isHeld());
    assertThrows(LockLostException.class, hold::close);
    hold.close();
  }

  @Test
  void callbackThatBlocksDelaysNoRenewal() throws Exception {
    CompletableFuture<Void> called = new CompletableFuture<>();
    CompletableFuture<Void> mayReturn = new CompletableFuture<>();
    Hold forced = hive.acquire("forced", BRIEF);
    forced.onLoss(
        () -> {
          called.complete(null);
          mayReturn.join();
        });
    try (Hold spared = hive.acquire("spared", BRIEF)) {
      force("forced");
      called.get();
      waitForRenewal(spared);
    }
    mayReturn.complete(null);
    assertThrows(LockLostException.class, forced::close);
  }

  @Test
  void openTransactionOnOneHoldDoesNotCostTheOthers() throws Exception {
    try (Hold spared = hive.acquire("spared", BRIEF);
        Connection other = dataSource().getConnection()) {
      Hold stuck = hive.acquire("stuck", BRIEF);
      other.setAutoCommit(false);
      String keepRow =
          "SELECT beehive_renew(name, node, thread => thread) FROM beehive_status('stuck')";
      other.createStatement().execute(keepRow);
      Future<?> release = threads.submit(stuck::close);
      waitForRenewal(spared);
      waitForRenewal(spared);
      release.get();
      other.abort(Runnable::run);
      eventually(() -> held().equals("spared"));
      waitForRenewal(spared);
    }
  }

  @Test
  void leaderStandsAgainAfterLossAndResignsWhenInterrupted() {
    List<String> calls = new ArrayList<>();
    assertThrows(
        InterruptedException.class,
        () ->
            hive.elect(
                "leader",
                BRIEF,
                hold -> {
                  calls.add("elected");
                  if (calls.size() == 1) {
                    force("leader");
                  } else {
                    Thread.currentThread().interrupt();
                  }
                },
                () -> calls.add("deposed, holding [" + held() + "]")));
    assertEquals(
        List.of("elected", "deposed, holding []", "elected", "deposed, holding [leader]"), calls);
  }
}

package beehive;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNotNull;

import java.sql.Connection;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.Statement;
import java.time.Duration;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Timeout;
import org.postgresql.ds.PGSimpleDataSource;

/** A client and an administrator's connection for each test, which may leave nothing behind. */
@Timeout(value = 120, threadMode = Timeout.ThreadMode.SEPARATE_THREAD)
abstract class Fixture {
  /** Short enough that a loss is soon noticed, and long enough for a loaded machine. */
  static final Duration LEASE = Duration.ofSeconds(6);

  static final LockOptions BRIEF = LockOptions.exclusive().lease(LEASE);

  final Beehive hive = new Beehive(dataSource());
  final ExecutorService threads = Executors.newCachedThreadPool();
  private Connection admin;

  static PGSimpleDataSource dataSource() {
    String url = System.getenv("BEEHIVE_TEST_SERVER");
    assertNotNull(url, "run these with: make test SUITE=clients TEST=java");
    PGSimpleDataSource source = new PGSimpleDataSource();
    source.setUrl(url);
    return source;
  }

  static void eventually(Callable<Boolean> condition) throws Exception {
    while (!condition.call()) {
      Thread.sleep(10);
    }
  }

  @BeforeEach
  void connect() throws SQLException {
    admin = dataSource().getConnection();
  }

  @AfterEach
  void leavesNothing() throws SQLException {
    hive.close();
    threads.shutdownNow();
    assertEquals("", held());
    assertEquals(0, queued());
    admin.close();
  }

  String value(String sql) {
    try (Statement statement = admin.createStatement();
        ResultSet result = statement.executeQuery(sql)) {
      return result.next() ? result.getString(1) : null;
    } catch (SQLException e) {
      throw new AssertionError(sql, e);
    }
  }

  String held() {
    return value(
        "SELECT coalesce(string_agg(name, ',' ORDER BY name), '') FROM beehive_held_locks");
  }

  int queued() {
    return Integer.parseInt(value("SELECT count(DISTINCT (node, thread)) FROM beehive_requests"));
  }

  void force(String name) {
    assertEquals("1", value("SELECT beehive_force_unlock('" + name + "')"));
  }

  void waitForRenewal(Hold hold) throws Exception {
    String renewed =
        "SELECT renewed_at > '%s' FROM beehive_held_locks WHERE token = %d"
            .formatted(value("SELECT clock_timestamp()"), hold.token());
    eventually(() -> value(renewed).equals("t"));
  }
}

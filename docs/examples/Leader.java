import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.time.Duration;
import java.util.Timer;
import java.util.TimerTask;
import java.util.UUID;

/**
 * Waits to become the leader, then works for as long as it is sure that it still is. Connects to
 * JDBC_URL. Exits with 75 if it had to stop early.
 */
public final class Leader {
  private static final String LOCK = "leader";
  private static final String NODE = UUID.randomUUID().toString();
  private static final Duration LEASE = Duration.ofSeconds(setting("LEASE_SECONDS", "10"));
  private static final int STEPS = setting("STEPS", "100");
  private static final long RENEW_EVERY_MS = LEASE.toMillis() / 5;
  // The rest of the lease is for the step that is under way.
  private static final long TRUSTED_FOR_NS = LEASE.toNanos() * 3 / 4;

  private final long token;
  private volatile long deadline;
  private volatile boolean lost;

  private Leader(long token, long deadline) {
    this.token = token;
    this.deadline = deadline;
  }

  /** Leads once. */
  public static void main(String[] args) throws SQLException, InterruptedException {
    DriverManager.setLoginTimeout(2);
    Leader leader = becomeLeader();
    // A renewal can hang, so the work never waits for one: it watches the deadline.
    TimerTask renewal =
        new TimerTask() {
          @Override
          public void run() {
            leader.renew();
          }
        };
    new Timer(true).schedule(renewal, RENEW_EVERY_MS, RENEW_EVERY_MS);
    System.exit(leader.work());
  }

  private static Leader becomeLeader() throws InterruptedException {
    String acquire = "SELECT beehive_acquire(?, ?, lease => ?::interval, wait => '0')";
    while (true) {
      long sent = System.nanoTime();
      try {
        Long token = (Long) call(acquire, LEASE.toString());
        if (token != null) {
          return new Leader(token, sent + TRUSTED_FOR_NS);
        }
        System.out.println("following");
      } catch (SQLException error) {
        System.err.println("try failed: " + error.getMessage());
      }
      Thread.sleep(RENEW_EVERY_MS);
    }
  }

  private void renew() {
    long sent = System.nanoTime();
    try {
      call("SELECT beehive_renew(?, ?, token => ?)", token);
      deadline = sent + TRUSTED_FOR_NS;
    } catch (SQLException error) {
      lost |= "55000".equals(error.getSQLState());
      System.err.println("renewal failed: " + error.getMessage());
    }
  }

  private int work() throws SQLException, InterruptedException {
    for (int step = 0; step < STEPS; step++) {
      if (lost || System.nanoTime() - deadline >= 0) {
        System.out.println("stopped: " + (lost ? "lost the lock" : "could not renew"));
        return 75;
      }
      System.out.println("working with token " + token);
      Thread.sleep(100);
    }
    call("SELECT beehive_release(?, ?, token => ?)", token);
    return 0;
  }

  private static Object call(String sql, Object argument) throws SQLException {
    try (Connection connection = DriverManager.getConnection(System.getenv("JDBC_URL"));
        PreparedStatement statement = connection.prepareStatement(sql)) {
      statement.setString(1, LOCK);
      statement.setString(2, NODE);
      statement.setObject(3, argument);
      ResultSet result = statement.executeQuery();
      result.next();
      return result.getObject(1);
    }
  }

  private static int setting(String name, String fallback) {
    return Integer.parseInt(System.getenv().getOrDefault(name, fallback));
  }
}

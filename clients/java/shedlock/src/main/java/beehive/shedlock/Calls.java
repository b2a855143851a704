package beehive.shedlock;

import java.sql.Connection;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.Executor;
import java.util.concurrent.Executors;
import javax.sql.DataSource;
import net.javacrumbs.shedlock.support.LockException;

/** Calls to the server, each in a transaction of its own. */
final class Calls {
  // Spring schedules on one thread by default, which a silent server must not keep for ever.
  private static final int NETWORK_TIMEOUT = 30_000;
  private static final Executor THREADS = Executors.newCachedThreadPool(Calls::daemon);

  private final DataSource dataSource;

  Calls(DataSource dataSource) {
    this.dataSource = dataSource;
  }

  /**
   * Gives the statement's one value. It runs on another thread, since a DataSource may give this
   * one the connection of its open transaction, and a pool refuses a thread that is interrupted.
   */
  Optional<String> call(String sql, String lock, Object... rest) {
    try {
      return CompletableFuture.supplyAsync(() -> callHere(sql, lock, rest), THREADS).join();
    } catch (CompletionException error) {
      throw new LockException("the call to beehive failed for the lock " + lock, error.getCause());
    }
  }

  private Optional<String> callHere(String sql, String lock, Object... rest) {
    try (Connection connection = dataSource.getConnection()) {
      boolean autoCommit = connection.getAutoCommit();
      int networkTimeout = connection.getNetworkTimeout();
      connection.setAutoCommit(true);
      connection.setNetworkTimeout(Runnable::run, NETWORK_TIMEOUT);
      try (PreparedStatement statement = connection.prepareStatement(sql)) {
        statement.setString(1, lock);
        for (int at = 0; at < rest.length; at++) {
          statement.setString(at + 2, rest[at].toString());
        }
        ResultSet result = statement.executeQuery();
        result.next();
        return Optional.ofNullable(result.getString(1));
      } finally {
        if (!connection.isClosed()) {
          connection.setNetworkTimeout(Runnable::run, networkTimeout);
          connection.setAutoCommit(autoCommit);
        }
      }
    } catch (SQLException error) {
      throw new CompletionException(error);
    }
  }

  private static Thread daemon(Runnable task) {
    // A tracing or transaction library's inheritable thread-locals stay with the caller.
    Thread thread = new Thread(null, task, "beehive-shedlock", 0, false);
    thread.setDaemon(true);
    return thread;
  }
}

package beehive;

import java.sql.Connection;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.SQLTimeoutException;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.atomic.AtomicReference;

/** One borrowed connection. The monitor of Links guards the fields that say who has it. */
final class Link {
  private static final String PROBE =
      "SELECT pg_backend_pid(), (SELECT extversion FROM pg_extension WHERE extname = 'beehive'"
          + " AND NOT EXISTS (SELECT FROM pg_proc WHERE proname = 'beehive_attend'))";
  // Longer than any call's time limit. It matters only if aborting the connection does not work.
  private static final int NETWORK_TIMEOUT = 30_000;

  final Object session;

  /** No pooler is in between, so a call that waits takes nothing from others. */
  final boolean isDirect;

  boolean isBusy;
  boolean isLoops;
  long since = Time.now();
  volatile boolean blocks;
  volatile boolean isBroken;
  volatile long cancelAt = Time.FOREVER;

  private final Connection connection;
  private final boolean autoCommit;
  private final int networkTimeout;
  private final AtomicReference<Call> running = new AtomicReference<>();
  private volatile boolean wasCancelled;

  /** A statement's one row, and the clock just before it was sent. */
  record Reply(List<String> row, long sent) {}

  private record Call(PreparedStatement statement, CountDownLatch ended, long grace) {}

  Link(Connection connection) throws SQLException {
    this.connection = connection;
    autoCommit = connection.getAutoCommit();
    networkTimeout = connection.getNetworkTimeout();
    connection.setAutoCommit(true);
    connection.setNetworkTimeout(Runnable::run, NETWORK_TIMEOUT);
    session = Vendors.session(connection);
    List<String> row = call(PROBE, List.of(), 0, NETWORK_TIMEOUT).row();
    // A pooler makes up the pid that the driver is given.
    isDirect = row.get(0).equals(String.valueOf(Vendors.invoke(session, "getBackendPID")));
    if (row.get(1) != null) {
      close();
      String message = "the extension, at %s, is older than this client: run %s";
      throw new SQLException(
          message.formatted(row.get(1), "ALTER EXTENSION beehive UPDATE"), "0A000");
    }
  }

  /** How long to wait for a reply that takes no waiting on the server. */
  static long timeLimit(long lease) {
    return Time.clamp(lease / 4, 1000, 10_000);
  }

  /** Runs a statement that gives one row. An interrupt does not end it, and stays set. */
  Reply call(String sql, List<Object> parameters, long wait, long limit) throws SQLException {
    // An interrupt would close a virtual thread's socket.
    boolean interrupted = Thread.interrupted();
    CountDownLatch ended = new CountDownLatch(1);
    Call call = null;
    try (PreparedStatement statement = connection.prepareStatement(sql)) {
      for (int at = 0; at < parameters.size(); at++) {
        statement.setObject(at + 1, parameters.get(at));
      }
      long sent = Time.now();
      blocks = wait > 0;
      cancelAt = sent + wait + limit;
      running.set(call = new Call(statement, ended, Math.min(limit / 2, 1000)));
      try (ResultSet result = statement.executeQuery()) {
        result.next();
        List<String> row = new ArrayList<>();
        for (int column = 1; column <= result.getMetaData().getColumnCount(); column++) {
          row.add(result.getString(column));
        }
        return new Reply(row, sent);
      }
    } catch (SQLException error) {
      if (SqlStates.needsNewConnection(error)) {
        isBroken = true;
      }
      if (running.get() != call && SqlStates.isTransient(error)) {
        throw new SQLTimeoutException("the server did not answer in time", error);
      }
      throw error;
    } finally {
      running.set(null);
      blocks = false;
      ended.countDown();
      if (interrupted) {
        Thread.currentThread().interrupt();
      }
    }
  }

  /**
   * Ends a call that is overdue, without waiting. The cancel request comes first, since a backend
   * that waits for a standby outlives its socket.
   */
  void cancelIfOverdue(Runnable onSilence) {
    Call call = running.get();
    if (call == null || Time.now() < cancelAt || !running.compareAndSet(call, null)) {
      return;
    }
    wasCancelled = true;
    CountDownLatch answered = new CountDownLatch(1);
    Threads.start(
        () -> {
          // Statement.cancel would make pgJDBC's caller wait for the answer.
          Vendors.invoke(session, "sendQueryCancel");
          Vendors.invoke(session == null ? call.statement() : null, "cancel");
          answered.countDown();
        });
    Threads.start(
        () -> {
          if (!Threads.awaitUninterruptibly(call.ended()::await, Time.now() + call.grace())) {
            isBroken = true;
            if (answered.getCount() > 0) {
              Vendors.avoidHost(session);
            }
            onSilence.run();
            abort();
          }
        });
  }

  /** Gives the connection back as it was, or ends it if a pool must not lend it again. */
  void close() {
    try (connection) {
      if (isBroken || wasCancelled) {
        abort();
      } else {
        connection.setNetworkTimeout(Runnable::run, networkTimeout);
        connection.setAutoCommit(autoCommit);
      }
    } catch (SQLException | RuntimeException error) {
      Threads.LOG.log(System.Logger.Level.DEBUG, "could not give a connection back", error);
    }
  }

  private void abort() {
    try {
      connection.abort(Runnable::run);
    } catch (SQLException | RuntimeException error) {
      Threads.LOG.log(System.Logger.Level.DEBUG, "could not end a connection", error);
    }
  }
}

package beehive;

import java.net.SocketTimeoutException;
import java.sql.Connection;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.SQLTimeoutException;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.locks.ReentrantLock;
import javax.sql.DataSource;

/** One borrowed connection, on which calls take turns and have a time limit. */
final class Link {
  private static final long LEAST_TIME_TO_CONNECT = 5000;

  private final Borrower borrower;
  private final ReentrantLock turn = new ReentrantLock(true);

  /** A statement's one row, and the clock just before it was sent. */
  record Reply(List<String> row, long sent) {}

  Link(DataSource dataSource) {
    borrower = new Borrower(dataSource);
  }

  /** How long to wait for a reply that takes no waiting on the server. */
  static long timeLimit(long lease) {
    return Time.clamp(lease / 4, 1000, 10_000);
  }

  /** Runs a statement that gives one row. An interrupt does not end it, and stays set. */
  Reply call(String sql, List<Object> parameters, long limit) throws SQLException {
    long deadline = connectBy(limit);
    if (!Threads.awaitUninterruptibly(turn::tryLock, deadline)) {
      throw new SQLTimeoutException("the server did not answer an earlier call in time");
    }
    try {
      return exchange(borrower.await(limit, deadline), sql, parameters, limit);
    } finally {
      turn.unlock();
    }
  }

  /** Waits until it has a connection. */
  void open(long limit) throws SQLException {
    borrower.await(limit, connectBy(limit));
  }

  /** Starts borrowing a connection if need be, without waiting. */
  boolean isOpen(long limit) {
    return borrower.poll(limit) != null;
  }

  boolean hasConnected() {
    return borrower.hasConnected();
  }

  /** Gives the connection back, unless a call is using it. The next call borrows another. */
  void tryGiveBack() {
    if (turn.tryLock()) {
      try {
        borrower.giveBack();
      } finally {
        turn.unlock();
      }
    }
  }

  private static long connectBy(long limit) {
    return Time.now() + Math.max(limit, LEAST_TIME_TO_CONNECT);
  }

  private Reply exchange(Connection connection, String sql, List<Object> parameters, long limit)
      throws SQLException {
    // An interrupt would close a virtual thread's socket.
    boolean interrupted = Thread.interrupted();
    try (PreparedStatement statement = connection.prepareStatement(sql)) {
      // Unlike a query timeout, this sends no cancel request, and needs no answer from the server.
      connection.setNetworkTimeout(Runnable::run, (int) limit);
      for (int at = 0; at < parameters.size(); at++) {
        Object value = parameters.get(at);
        if (value instanceof String[] texts) {
          value = connection.createArrayOf("text", texts);
        }
        statement.setObject(at + 1, value);
      }
      long sent = Time.now();
      try (ResultSet result = statement.executeQuery()) {
        result.next();
        List<String> row = new ArrayList<>();
        for (int column = 1; column <= result.getMetaData().getColumnCount(); column++) {
          row.add(result.getString(column));
        }
        return new Reply(row, sent);
      }
    } catch (SQLException error) {
      // Only a new connection can find the new primary.
      if (SqlStates.isTransient(error) && !SqlStates.ROW_IS_BUSY.equals(error.getSQLState())) {
        borrower.discard();
      }
      if (error.getCause() instanceof SocketTimeoutException) {
        throw new SQLTimeoutException("the server did not answer in time", error);
      }
      throw error;
    } finally {
      if (interrupted) {
        Thread.currentThread().interrupt();
      }
    }
  }
}

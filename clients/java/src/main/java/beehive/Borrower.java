package beehive;

import java.sql.Connection;
import java.sql.SQLException;
import java.sql.SQLTimeoutException;
import java.util.concurrent.CountDownLatch;
import javax.sql.DataSource;

/**
 * Keeps one connection of a DataSource. {@code getConnection} has no time limit, and may join the
 * calling thread's transaction, so it is called on a thread of its own.
 */
final class Borrower {
  private static final int MOST_ATTEMPTS_AT_ONCE = 8;

  private final DataSource dataSource;
  private Loan loan;
  private boolean wanted;
  private boolean hasConnected;
  private int attempts;
  private long nextAttemptAt;
  private SQLException lastFailure;
  private CountDownLatch attemptEnded = new CountDownLatch(1);

  /** A connection, and the settings to give it back with. */
  private record Loan(Connection connection, boolean autoCommit, int networkTimeout) {}

  Borrower(DataSource dataSource) {
    this.dataSource = dataSource;
  }

  /** Returns the connection, or starts to borrow one and returns null. */
  synchronized Connection poll(long limit) {
    wanted = true;
    if (loan != null) {
      return loan.connection();
    }
    // An attempt that hangs gets company, and the first to succeed is used.
    if (attempts == 0 || Time.now() >= nextAttemptAt && attempts < MOST_ATTEMPTS_AT_ONCE) {
      Threads.start("connect", this::borrow);
      attempts++;
      nextAttemptAt = Time.now() + Math.max(limit, 2000);
    }
    return null;
  }

  Connection await(long limit, long deadline) throws SQLException {
    while (true) {
      CountDownLatch ended;
      synchronized (this) {
        Connection connection = poll(limit);
        if (connection != null) {
          return connection;
        }
        ended = attemptEnded;
      }
      if (Time.now() >= deadline) {
        throw new SQLTimeoutException("the DataSource gave no connection in time");
      }
      if (Threads.awaitUninterruptibly(ended::await, Math.min(deadline, Time.now() + 250))) {
        synchronized (this) {
          if (loan == null && lastFailure != null) {
            throw lastFailure;
          }
        }
      }
    }
  }

  synchronized boolean hasConnected() {
    return hasConnected;
  }

  void giveBack() {
    Loan returned;
    synchronized (this) {
      wanted = false;
      returned = take();
    }
    giveBack(returned);
  }

  private static void giveBack(Loan loan) {
    if (loan == null) {
      return;
    }
    try (Connection connection = loan.connection()) {
      connection.setNetworkTimeout(Runnable::run, loan.networkTimeout());
      connection.setAutoCommit(loan.autoCommit());
    } catch (SQLException | RuntimeException error) {
      Threads.LOG.log(System.Logger.Level.DEBUG, "could not give a connection back", error);
    }
  }

  /** Ends the connection itself, so that a pool does not lend it again. */
  void discard() {
    Loan broken = take();
    if (broken == null) {
      return;
    }
    try (Connection connection = broken.connection()) {
      connection.abort(Runnable::run);
    } catch (SQLException | RuntimeException error) {
      Threads.LOG.log(System.Logger.Level.DEBUG, "could not close a connection", error);
    }
  }

  private synchronized Loan take() {
    Loan taken = loan;
    loan = null;
    return taken;
  }

  private void borrow() {
    Loan borrowed = null;
    SQLException failure = null;
    try {
      borrowed = open();
    } catch (SQLException error) {
      failure = error;
    } catch (RuntimeException error) {
      failure = new SQLException("the DataSource failed: " + error, error);
    }
    synchronized (this) {
      attempts--;
      lastFailure = failure;
      hasConnected |= borrowed != null;
      if (wanted && loan == null) {
        loan = borrowed;
        borrowed = null;
      }
      attemptEnded.countDown();
      attemptEnded = new CountDownLatch(1);
    }
    giveBack(borrowed);
  }

  private Loan open() throws SQLException {
    Connection connection = dataSource.getConnection();
    try {
      Loan opened =
          new Loan(connection, connection.getAutoCommit(), connection.getNetworkTimeout());
      connection.setAutoCommit(true);
      return opened;
    } catch (SQLException | RuntimeException error) {
      connection.close();
      throw error;
    }
  }
}

package beehive;

import java.sql.Connection;
import java.sql.PreparedStatement;
import java.sql.SQLException;
import java.util.concurrent.CompletableFuture;

/** One acquisition of a lock, renewed in the background. Any thread may use or close it. */
public final class Hold implements AutoCloseable {
  private static final String GUARD = "SELECT beehive_guard(?, ?, thread => ?, token => ?)";

  final Holder holder;
  final long lease;

  /** Completes with the reason when the hold is lost. */
  final CompletableFuture<String> loss = new CompletableFuture<>();

  boolean isAttempt;
  boolean isLeft;
  long confirmedAt;

  /** The thread that was given the hold, which must not wait for the same lock. */
  Thread taker;

  boolean isShared;

  private final Node node;
  private final long token;

  Hold(Node node, Holder holder, long token, long lease) {
    this.node = node;
    this.holder = holder;
    this.token = token;
    this.lease = lease;
  }

  /** The lock's name. */
  public String name() {
    return holder.name();
  }

  /** Greater than every earlier token of this lock. Pass it to what the work writes to. */
  public long token() {
    return token;
  }

  /** False once the hold is lost or closed. It makes no call to the server. */
  public boolean isHeld() {
    return node.isHeld(this);
  }

  /**
   * Runs the callback on a thread of its own when the work must stop, or at once if it must
   * already. Unless the lock was forced, a quarter of the lease is left then.
   */
  public void onLoss(Runnable callback) {
    loss.thenRun(() -> Threads.start(callback));
  }

  /**
   * Lets the connection's open transaction commit only if this hold has not ended. If it ends
   * later, the commit fails with SQLSTATE 55000.
   *
   * @throws LockLostException if the hold has ended already
   */
  public void guard(Connection connection) throws SQLException {
    if (connection.getAutoCommit()) {
      throw new IllegalStateException("a guard protects nothing in auto-commit mode");
    }
    try (PreparedStatement statement = connection.prepareStatement(GUARD)) {
      statement.setString(1, holder.name());
      statement.setString(2, holder.node());
      statement.setString(3, holder.thread());
      statement.setLong(4, token);
      statement.execute();
    } catch (SQLException error) {
      if (!SqlStates.NOT_THE_HOLDER.equals(error.getSQLState())) {
        throw error;
      }
      node.lose(this, Node.TAKEN_AWAY);
      throw lost(error);
    }
  }

  /**
   * Releases the lock. Closing it again does nothing.
   *
   * @throws LockLostException if the lock was lost before this
   */
  @Override
  public void close() {
    if (!node.end(this, Farewells.release(holder, token))) {
      throw lost(null);
    }
  }

  /** Records how an attempt ended, with null if the job returned. Gives its failure, if any. */
  Throwable endAttempt(Throwable thrown, boolean isShutdown) {
    // Work that returns because it was told to stop has not succeeded.
    boolean isLost = !isHeld();
    Throwable error = isLost ? lost(thrown) : thrown;
    if (error == null) {
      return node.end(this, Farewells.finish(holder, token)) ? null : lost(null);
    }
    node.end(this, Farewells.fail(holder, token, error.toString(), isShutdown && !isLost));
    return error;
  }

  /** A renewal also brings the news of a cancel or a timeout, so an attempt has one each second. */
  long renewAt() {
    return confirmedAt + (isAttempt ? Math.min(lease / 4, 1000) : lease / 4);
  }

  /** The last quarter of the lease is for the work to stop in. */
  long deadline() {
    return confirmedAt + lease * 3 / 4;
  }

  LockLostException lost(Throwable cause) {
    return new LockLostException(name(), loss.getNow(Node.TAKEN_AWAY), cause);
  }
}

package beehive;

import java.sql.Connection;
import java.sql.PreparedStatement;
import java.sql.SQLException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicBoolean;

/** One acquisition of a lock, renewed in the background. Any thread may use or close it. */
public final class Hold implements AutoCloseable {
  private static final String GUARD = "SELECT beehive_guard(?, ?, thread => ?, token => ?)";

  final Holder holder;
  final long lease;

  /** Completes with the reason when the hold is lost. */
  final CompletableFuture<String> loss = new CompletableFuture<>();

  final AtomicBoolean left = new AtomicBoolean();
  long confirmedAt;
  long renewAt;

  private final Protocol protocol;
  private final long token;

  Hold(Protocol protocol, Holder holder, long token, long lease) {
    this.protocol = protocol;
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
    return protocol.renewer.isHeld(this);
  }

  /**
   * Runs the callback on a thread of its own when the work must stop, or at once if it must
   * already. Unless the lock was forced, a quarter of the lease is left then.
   */
  public void onLoss(Runnable callback) {
    loss.thenRun(() -> Threads.start("loss", callback));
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
      protocol.renewer.lose(this, Renewer.TAKEN_AWAY);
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
    if (!protocol.release(this)) {
      throw lost(null);
    }
  }

  LockLostException lost(Throwable cause) {
    return new LockLostException(name(), loss.getNow(Renewer.TAKEN_AWAY), cause);
  }
}

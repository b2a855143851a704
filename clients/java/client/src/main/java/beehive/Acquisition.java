package beehive;

import java.sql.SQLException;
import java.sql.SQLTimeoutException;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;

/** One wait for a lock. It ends with a hold that is being renewed, or leaves nothing behind. */
final class Acquisition {
  private static final String PATH =
      "_path(?, ?, thread => ?, lease => ?::interval, description => ?";
  private static final String PLAIN =
      "(?, ?, thread => ?, lease => ?::interval, description => ?,"
          + " shared => ?, permits => ?::integer, metadata => ?::jsonb";
  private static final String TRY = "SELECT beehive_acquire%s, wait => '0')";
  private static final String TRY_OR_REQUEST =
      "SELECT t, CASE WHEN t IS NULL THEN beehive_request%1$s)::text END"
          + " FROM beehive_acquire%1$s, wait => '0') AS t";
  private static final AtomicLong COUNTER = new AtomicLong();

  final Holder holder;
  final Semaphore wake = new Semaphore(0);
  Hold hold;
  volatile boolean isQueued;
  boolean wasQueued;
  volatile SQLException failure;

  private final Node node;
  private final LockOptions options;
  private final long wait;
  private final boolean interruptible;
  private boolean mustRelease;

  private Acquisition(
      Node node, String name, LockOptions options, long wait, boolean interruptible) {
    String thread = Long.toString(COUNTER.incrementAndGet());
    this.node = node;
    this.holder = new Holder(Objects.requireNonNull(name, "name"), node.id, thread);
    this.options = Objects.requireNonNull(options, "options");
    this.wait = Time.clamp(wait, 0, Time.FOREVER);
    this.interruptible = interruptible;
  }

  static Hold interruptibly(Node node, String name, LockOptions options, long wait)
      throws InterruptedException {
    return new Acquisition(node, name, options, wait, true).run();
  }

  static Hold uninterruptibly(Node node, String name, LockOptions options, long wait) {
    try {
      return new Acquisition(node, name, options, wait, false).run();
    } catch (InterruptedException e) {
      throw new AssertionError("an uninterruptible wait was interrupted", e);
    }
  }

  long lease() {
    return options.lease;
  }

  boolean isShared() {
    return options.mode.shared();
  }

  boolean mayWant(String name) {
    return options.mode.path() || holder.name().equals(name);
  }

  void askAgain() {
    isQueued = false;
    wake.release();
  }

  /** The loop's call has failed. */
  void fail(SQLException error) {
    failure = error;
    if (!SqlStates.isTransient(error)) {
      wake.release();
    }
  }

  private Hold run() throws InterruptedException {
    node.begin(this);
    Hold granted;
    try {
      granted = waitForTurn(Time.now() + wait);
    } catch (InterruptedException | RuntimeException | Error error) {
      node.withdraw(this, mustRelease);
      throw error;
    }
    if (options.onLoss != null) {
      granted.onLoss(() -> options.onLoss.accept(granted));
    }
    return granted;
  }

  private Hold waitForTurn(long giveUpAt) throws InterruptedException {
    for (boolean first = true; ; first = false) {
      node.checkOpen();
      if (interruptible && Thread.interrupted()) {
        throw new InterruptedException();
      }
      // Read first, since a grant ends the request and must not be asked for again.
      boolean isWaiting = isQueued;
      Hold granted = node.collect(this);
      if (granted == null && !isWaiting) {
        ask(first);
        granted = node.collect(this);
      }
      if (granted != null) {
        return granted;
      }
      SQLException error = failure;
      boolean timedOut = error instanceof SQLTimeoutException;
      // A wrong password or address must not look like a long wait.
      if (error != null && !(SqlStates.isTransient(error) && node.links.hasConnected || timedOut)) {
        throw new BeehiveException(error.getMessage(), error);
      }
      // A connection that died while it was idle says nothing about the lock.
      if (first && error != null && !timedOut) {
        continue;
      }
      if (Time.now() >= giveUpAt) {
        throw new NotAcquiredException(holder.name(), error);
      }
      long until = Math.min(giveUpAt, isQueued ? Time.FOREVER : Time.now() + 100);
      if (interruptible) {
        wake.tryAcquire(until - Time.now(), TimeUnit.MILLISECONDS);
      } else {
        Threads.awaitUninterruptibly(wake::tryAcquire, until);
      }
    }
  }

  /** Tries for the lock, and joins its queue if that fails and the caller will wait. */
  private void ask(boolean first) {
    String sql = (wait > 0 ? TRY_OR_REQUEST : TRY).formatted(options.mode.path() ? PATH : PLAIN);
    List<Object> parameters = options.parameters(holder);
    if (wait > 0) {
      parameters.addAll(options.parameters(holder));
    }
    mustRelease = true;
    try {
      Link.Reply reply = node.links.call(sql, parameters, Link.timeLimit(lease()), this::note);
      failure = null;
      if (reply.row().get(0) != null) {
        return;
      } else if (wait == 0) {
        mustRelease = !first;
      } else if (wait == Time.FOREVER && isBlockedByItself()) {
        throw new IllegalStateException(
            "this thread holds \"" + holder.name() + "\", and would wait for itself for ever");
      } else {
        node.queue(this);
      }
    } catch (SQLException error) {
      if (failure == null && node.links.hasConnected && SqlStates.isTransient(error)) {
        Threads.LOG.log(System.Logger.Level.WARNING, "a call to the server failed: " + error);
      }
      failure = error;
      mustRelease = !first || SqlStates.isTransient(error);
    }
  }

  private void note(Link.Reply reply) {
    if (reply.row().get(0) != null) {
      node.grant(this, Long.parseLong(reply.row().get(0)), reply.sent());
    }
  }

  private boolean isBlockedByItself() {
    Integer permits = options.mode.permits();
    List<Hold> own = node.takenHere(holder.name());
    // Another holder of a semaphore may yet make room.
    boolean mayGetRoom = permits != null && own.stream().allMatch(hold -> hold.isShared);
    return own.size() >= (mayGetRoom ? permits : 1);
  }
}

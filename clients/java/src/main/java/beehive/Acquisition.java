package beehive;

import java.sql.SQLException;
import java.sql.SQLTimeoutException;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;

/** One wait for a lock. It ends with a hold that is being renewed, or leaves nothing behind. */
final class Acquisition {
  private static final String PATH_ARGUMENTS =
      "?, ?, thread => ?, lease => ?::interval, description => ?";
  private static final String ARGUMENTS =
      PATH_ARGUMENTS + ", shared => ?, permits => ?::integer, metadata => ?::jsonb";
  // Only a call that gets one of these two advisory locks may block. So all the waiters of a
  // database together occupy two of a pooler's connections at most.
  private static final String BLOCK =
      ", wait => CASE WHEN pg_try_advisory_xact_lock(1650812264, 1)"
          + " OR pg_try_advisory_xact_lock(1650812264, 2) THEN ?::interval ELSE '0' END)";
  private static final String TRY = ", wait => '0')";
  private static final String ACQUIRE = "SELECT beehive_acquire(" + ARGUMENTS;
  private static final String ACQUIRE_PATH = "SELECT beehive_acquire_path(" + PATH_ARGUMENTS;
  private static final String REQUEST = "SELECT beehive_request(" + ARGUMENTS + ")";
  private static final String REQUEST_PATH = "SELECT beehive_request_path(" + PATH_ARGUMENTS + ")";

  private final Protocol protocol;
  private final Holder holder;
  private final LockOptions options;
  private final long started = Time.now();
  private final long giveUpAt;
  private final boolean interruptible;
  private long requestAt = Time.FOREVER;
  private boolean mustRelease;

  private Acquisition(
      Protocol protocol, String name, LockOptions options, long wait, boolean interruptible) {
    this.protocol = protocol;
    this.holder = protocol.newHolder(Objects.requireNonNull(name, "name"));
    this.options = options;
    this.giveUpAt = started + Time.clamp(wait, 0, Time.FOREVER);
    this.interruptible = interruptible;
  }

  static Hold interruptibly(Protocol protocol, String name, LockOptions options, long wait)
      throws InterruptedException {
    return new Acquisition(protocol, name, options, wait, true).run();
  }

  static Hold uninterruptibly(Protocol protocol, String name, LockOptions options, long wait) {
    try {
      return new Acquisition(protocol, name, options, wait, false).run();
    } catch (InterruptedException e) {
      throw new AssertionError("an uninterruptible wait was interrupted", e);
    }
  }

  private Hold run() throws InterruptedException {
    protocol.renewer.enter();
    boolean acquired = false;
    try {
      Hold hold = waitForTurn();
      acquired = true;
      if (options.onLoss != null) {
        hold.onLoss(() -> options.onLoss.accept(hold));
      }
      return hold;
    } finally {
      protocol.waiters.stopListening(holder);
      if (!acquired) {
        withdraw();
      }
    }
  }

  private Hold waitForTurn() throws InterruptedException {
    SQLException failure = null;
    for (boolean first = true; ; first = false) {
      protocol.renewer.checkOpen();
      if (interruptible && Thread.interrupted()) {
        throw new InterruptedException();
      }
      final long began = Time.now();
      final CountDownLatch wake = first ? null : protocol.waiters.listen(holder);
      try {
        Hold hold = ask(first ? 0 : giveUpAt - began);
        if (hold != null) {
          return hold;
        }
        mustRelease = !first;
        failure = null;
      } catch (SQLException error) {
        protocol.throwUnlessTransient(error, failure == null);
        failure = error;
      }
      // A connection that died while it was idle says nothing about the lock.
      boolean stale = first && failure != null && !(failure instanceof SQLTimeoutException);
      if (Time.now() >= giveUpAt && !stale) {
        throw new NotAcquiredException(holder.name(), failure);
      }
      if (giveUpAt > started && (first || failure != null)) {
        requestAt = Time.now();
      }
      if (!first) {
        pause(wake, began);
      }
    }
  }

  private void pause(CountDownLatch wake, long began) throws InterruptedException {
    long gap = Math.min(Time.clamp((Time.now() - started) / 100, 25, 250), options.lease / 4);
    long until = Math.min(began + gap, giveUpAt);
    if (interruptible) {
      wake.await(until - Time.now(), TimeUnit.MILLISECONDS);
    } else {
      Threads.awaitUninterruptibly(wake::await, until);
    }
  }

  /** Keeps its place in the queue, and asks for the lock once. */
  private Hold ask(long timeLeft) throws SQLException {
    protocol.reserveRenewals(options.lease);
    mustRelease = true;
    long now = Time.now();
    if (now >= requestAt) {
      String request = options.mode.path() ? REQUEST_PATH : REQUEST;
      protocol.calls.call(request, options.parameters(holder), Link.timeLimit(options.lease));
      requestAt = now + options.lease / 4;
    }
    Link.Reply reply = attempt(timeLeft);
    if (reply.row().get(0) == null) {
      return null;
    }
    if (Time.now() - reply.sent() > options.lease / 2) {
      // Asking again renews the hold, and gives a deadline that leaves time to work.
      throw new SQLTimeoutException("the grant came too late to be used");
    }
    Hold hold = new Hold(protocol, holder, Long.parseLong(reply.row().get(0)), options.lease);
    protocol.renewer.keep(hold, reply.sent());
    return hold;
  }

  /** One waiter of the client at a time blocks briefly, and the others poll. */
  private Link.Reply attempt(long timeLeft) throws SQLException {
    String acquire = options.mode.path() ? ACQUIRE_PATH : ACQUIRE;
    List<Object> parameters = options.parameters(holder);
    long limit = Link.timeLimit(options.lease);
    long block = Math.min(Math.min(250, options.lease / 10), timeLeft);
    if (block > 0 && protocol.waiters.blockingTurn.tryAcquire()) {
      try {
        if (protocol.blockingCalls.isOpen(limit)) {
          parameters.add(Time.interval(block));
          return protocol.blockingCalls.call(acquire + BLOCK, parameters, block + limit);
        }
      } finally {
        protocol.waiters.blockingTurn.release();
      }
    }
    return protocol.calls.call(acquire + TRY, parameters, limit);
  }

  private void withdraw() {
    try {
      if (mustRelease && protocol.calls.hasConnected()) {
        long expiresAt = Time.now() + options.lease;
        protocol.farewell(Protocol.RELEASE, holder.parameters(), options.lease, expiresAt);
      }
    } finally {
      protocol.renewer.leave();
    }
  }
}

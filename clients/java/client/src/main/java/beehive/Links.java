package beehive;

import java.sql.Connection;
import java.sql.SQLException;
import java.sql.SQLTimeoutException;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.locks.ReentrantLock;
import java.util.function.Consumer;
import javax.sql.DataSource;

/**
 * A client's connections. All calls but the loop's take turns, so two are enough, and the second is
 * borrowed only when the first is blocked or slow.
 */
final class Links {
  private static final long LEAST_TIME_TO_CONNECT = 5000;
  private static final long SLOW = 250;

  volatile boolean hasConnected;

  private final DataSource dataSource;
  private final ReentrantLock turn = new ReentrantLock(true);
  private final List<Link> open = new ArrayList<>();
  private volatile long answeredAt;
  private boolean isWanted;
  private boolean loopWaits;
  private int attempts;
  private long nextAttemptAt;
  private long crampedUntil;
  private SQLException failure;
  private Link lastBroken;

  Links(DataSource dataSource) {
    this.dataSource = dataSource;
  }

  Link.Reply call(String sql, List<Object> parameters, long limit) throws SQLException {
    return call(sql, parameters, limit, reply -> {});
  }

  /** The reply is noted before the loop can have the connection, so that it is no news there. */
  Link.Reply call(String sql, List<Object> parameters, long limit, Consumer<Link.Reply> note)
      throws SQLException {
    long patience = Math.max(limit, LEAST_TIME_TO_CONNECT);
    // A long queue is no failure while it moves.
    while (!Threads.awaitUninterruptibly(turn::tryLock, Time.now() + patience)) {
      if (Time.now() >= answeredAt + patience) {
        throw new SQLTimeoutException("the server did not answer an earlier call in time");
      }
    }
    Link link = null;
    try {
      link = take(false, limit);
      Link.Reply reply = link.call(sql, parameters, 0, limit);
      answeredAt = Time.now();
      note.accept(reply);
      return reply;
    } finally {
      put(link);
      turn.unlock();
    }
  }

  /** Waits for a connection, which goes to the loop before any other call. */
  synchronized Link take(boolean forLoop, long limit) throws SQLException {
    final long began = Time.now();
    final SQLException earlier = failure;
    isWanted = true;
    while (true) {
      Link link = open.stream().filter(it -> !it.isBusy).findFirst().orElse(null);
      long now = Time.now();
      boolean failed = open.isEmpty() && failure != earlier;
      boolean late = now >= began + Math.max(limit, LEAST_TIME_TO_CONNECT);
      loopWaits = forLoop ? link == null && !failed && !late : loopWaits;
      if (link != null && !loopWaits) {
        link.isBusy = true;
        link.isLoops = forLoop;
        link.since = now;
        notifyAll();
        return link;
      } else if (failed || late) {
        throw failed ? failure : new SQLTimeoutException("there was no connection in time");
      }
      Link only = link == null && open.size() == 1 ? open.get(0) : null;
      if (open.isEmpty() || only != null && (only.blocks || now >= only.since + SLOW)) {
        connect();
      }
      // With no second connection to be had, the first is freed for a renewal, or from waiting.
      if (only != null && (forLoop || only.blocks) && now >= began + Math.min(limit / 2, 1000)) {
        only.cancelAt = now;
        crampedUntil = now + 10_000;
      }
      Threads.pause(this, now + SLOW / 5);
    }
  }

  void put(Link link) {
    if (link == null) {
      return;
    }
    boolean isBroken = link.isBroken;
    if (isBroken) {
      link.close();
    }
    synchronized (this) {
      link.isBusy = false;
      link.since = Time.now();
      if (isBroken && open.remove(link)) {
        lastBroken = link;
        nextAttemptAt = 0;
      }
      notifyAll();
    }
  }

  synchronized boolean mayBlock(Link link) {
    return link.isDirect && (open.size() > 1 || Time.now() >= crampedUntil);
  }

  /** Makes the loop's call overdue, if it is in one that began before this moment. */
  synchronized void cancelLoop(long moment) {
    open.stream().filter(it -> it.isLoops && it.since < moment).forEach(it -> it.cancelAt = 0);
  }

  /** Ends overdue calls and gives idle connections back, with no I/O. False once none is left. */
  synchronized boolean tick(boolean keepOne, long idleTime) {
    open.forEach(link -> link.cancelIfOverdue(this::distrustAll));
    takeIdle(keepOne ? 1 : 0, idleTime).forEach(link -> Threads.start(link::close));
    return isWanted = keepOne || !open.isEmpty();
  }

  synchronized List<Link> takeIdle(int keep, long idleTime) {
    List<Link> idle = new ArrayList<>();
    for (int at = open.size() - 1; at >= 0 && open.size() > keep; at--) {
      if (!open.get(at).isBusy && Time.now() >= open.get(at).since + idleTime) {
        idle.add(open.remove(at));
      }
    }
    return idle;
  }

  /** What silenced one connection has probably silenced the others. */
  private void distrustAll() {
    Vendors.refreshPool(dataSource);
    for (Link link : takeIdle(0, 0)) {
      link.isBroken = true;
      link.close();
    }
    cancelLoop(Time.FOREVER);
  }

  /** An attempt that hangs gets company, ever more rarely. */
  private void connect() {
    if (Time.now() < nextAttemptAt) {
      return;
    }
    if (attempts > 0 && lastBroken != null) {
      Vendors.avoidHost(lastBroken.session);
    }
    long patience = hasConnected && open.isEmpty() ? 2000 : 10_000;
    Threads.start(this::borrow);
    nextAttemptAt = Time.now() + (patience << Math.min(attempts++, 5));
  }

  /** Has its own thread: getConnection has no time limit, and may join the caller's transaction. */
  private void borrow() {
    Link link = null;
    SQLException error = null;
    try {
      Connection connection = dataSource.getConnection();
      hasConnected = true;
      try {
        link = new Link(connection);
      } finally {
        if (link == null) {
          connection.close();
        }
      }
    } catch (SQLException | RuntimeException thrown) {
      error = SqlStates.ofConnecting(thrown, hasConnected);
    }
    synchronized (this) {
      attempts--;
      nextAttemptAt = error == null || open.isEmpty() ? 0 : Time.now() + 1000;
      notifyAll();
      if (error != null) {
        failure = error;
        return;
      } else if (isWanted && open.size() < 2) {
        lastBroken = null;
        open.add(link);
        return;
      }
    }
    link.close();
  }
}

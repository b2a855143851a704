package beehive;

import java.sql.SQLException;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.function.Function;

/**
 * Renews a client's holds, declares them lost, and gives idle connections back.
 *
 * <p>Its one thread watches the clock and does no I/O, since no JDBC call can be trusted to return.
 * Each round of renewals has a short-lived thread. This object's monitor guards the times of holds.
 */
final class Renewer {
  static final String TAKEN_AWAY = "the server no longer has this hold";
  private static final String NOT_RENEWED = "no renewal got through in time";

  // The short lock_timeout keeps a transaction that has one hold's row from delaying the others.
  private static final String RENEW =
      "SELECT count(beehive_renew(h.name, h.node, thread => h.thread, token => h.token))"
          + " FROM set_config('lock_timeout', '100ms', true),"
          + " unnest(?::text[], ?::text[], ?::text[], ?::text[]::bigint[])"
          + " AS h(name, node, thread, token)";

  private static final long IDLE_TIME = 2000;

  private final Link renewals;
  private final List<Link> links;
  private final Set<Hold> holds = new HashSet<>();

  /** The holds that have not been left, lost or not, and the calls that may lead to one. */
  private int users;

  private long idleAt;
  private long wakeAt;
  private boolean running;
  private boolean renewing;
  private boolean closed;

  Renewer(Link renewals, List<Link> links) {
    this.renewals = renewals;
    this.links = links;
  }

  /** Keeps the connections until the matching call of leave. */
  synchronized void enter() {
    checkOpen();
    if (!running) {
      Threads.start("renewer", this::watch);
      running = true;
    }
    users++;
  }

  synchronized void leave() {
    if (--users == 0) {
      idleAt = Time.now() + (closed ? 0 : IDLE_TIME);
      wakeBy(idleAt);
    }
  }

  synchronized void checkOpen() {
    if (closed) {
      throw new IllegalStateException("the client is closed");
    }
  }

  void close() {
    synchronized (this) {
      closed = true;
      idleAt = 0;
      wakeBy(0);
      if (users > 0) {
        return;
      }
    }
    // The caller may close the pool next.
    links.forEach(Link::tryGiveBack);
  }

  synchronized void keep(Hold hold, long sent) {
    confirm(hold, sent);
    holds.add(hold);
    wakeBy(hold.renewAt);
  }

  /** Stops renewing, and returns when the hold expires on the server at the earliest. */
  synchronized long drop(Hold hold) {
    if (isHeld(hold)) {
      holds.remove(hold);
    }
    return hold.confirmedAt + hold.lease;
  }

  /** Reads the clock too, since a process that was paused may run before its renewer does. */
  synchronized boolean isHeld(Hold hold) {
    if (Time.now() >= deadline(hold)) {
      lose(hold, NOT_RENEWED);
    }
    return holds.contains(hold);
  }

  synchronized void lose(Hold hold, String reason) {
    if (holds.remove(hold)) {
      hold.loss.complete(reason);
    }
  }

  /** The last quarter of the lease is for the work to stop in. */
  private static long deadline(Hold hold) {
    return hold.confirmedAt + hold.lease * 3 / 4;
  }

  private static void confirm(Hold hold, long sent) {
    hold.confirmedAt = sent;
    hold.renewAt = sent + hold.lease / 4;
  }

  private void wakeBy(long moment) {
    if (moment < wakeAt) {
      wakeAt = moment;
      notifyAll();
    }
  }

  private synchronized void watch() {
    while (users > 0 || renewing || Time.now() < idleAt) {
      wakeAt = Math.min(tick(), users == 0 && !renewing ? idleAt : Time.FOREVER);
      for (long left = wakeAt - Time.now(); left > 0; left = wakeAt - Time.now()) {
        try {
          wait(left);
        } catch (InterruptedException e) {
          Threads.LOG.log(System.Logger.Level.DEBUG, "the renewer goes on after an interrupt");
        }
      }
    }
    running = false;
    Threads.start("return", this::giveBackIfIdle);
  }

  private void giveBackIfIdle() {
    for (Link link : links) {
      synchronized (this) {
        if (running) {
          return;
        }
      }
      link.tryGiveBack();
    }
  }

  /** Declares losses, starts a renewal if one is due, and returns when to look again. */
  private long tick() {
    List<Hold> held = List.copyOf(holds).stream().filter(this::isHeld).toList();
    long now = Time.now();
    if (!renewing && held.stream().anyMatch(hold -> hold.renewAt <= now)) {
      // Those that are half way there come along, so that batches stay large.
      List<Hold> due = held.stream().filter(hold -> hold.renewAt - hold.lease / 8 <= now).toList();
      long shortest = held.stream().mapToLong(hold -> hold.lease).min().orElseThrow();
      Threads.start("renew", () -> renewRound(due, Link.timeLimit(shortest)));
      renewing = true;
    }
    return held.stream()
        .mapToLong(hold -> Math.min(deadline(hold), renewing ? Time.FOREVER : hold.renewAt))
        .min()
        .orElse(Time.FOREVER);
  }

  private void renewRound(List<Hold> due, long limit) {
    try {
      renew(due, limit);
    } finally {
      synchronized (this) {
        renewing = false;
        wakeBy(0);
      }
    }
  }

  private void renew(List<Hold> batch, long limit) {
    List<Object> columns =
        List.of(
            column(batch, hold -> hold.holder.name()),
            column(batch, hold -> hold.holder.node()),
            column(batch, hold -> hold.holder.thread()),
            column(batch, hold -> Long.toString(hold.token())));
    try {
      long sent = renewals.call(RENEW, columns, limit).sent();
      synchronized (this) {
        batch.stream().filter(this::isHeld).forEach(hold -> confirm(hold, sent));
      }
    } catch (SQLException | RuntimeException error) {
      String state = error instanceof SQLException sql ? sql.getSQLState() : null;
      boolean lost = SqlStates.NOT_THE_HOLDER.equals(state);
      if ((lost || SqlStates.ROW_IS_BUSY.equals(state)) && batch.size() > 1) {
        // One hold's error undid the whole statement. Halving finds which.
        renew(batch.subList(0, batch.size() / 2), limit);
        renew(batch.subList(batch.size() / 2, batch.size()), limit);
      } else if (lost) {
        lose(batch.get(0), TAKEN_AWAY);
      } else {
        Threads.LOG.log(System.Logger.Level.DEBUG, "could not renew", error);
        synchronized (this) {
          batch.forEach(hold -> hold.renewAt = Time.now() + Math.min(100, hold.lease / 20));
        }
      }
    }
  }

  private static String[] column(List<Hold> batch, Function<Hold, String> value) {
    return batch.stream().map(value).toArray(String[]::new);
  }
}

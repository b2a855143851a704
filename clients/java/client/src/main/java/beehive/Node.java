package beehive;

import beehive.Farewells.Farewell;
import java.net.InetAddress;
import java.net.UnknownHostException;
import java.sql.SQLException;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import java.util.function.ToLongFunction;
import java.util.stream.Collectors;
import java.util.stream.LongStream;
import javax.sql.DataSource;

/**
 * A client as the server knows it: its holds and waiters, and the loop of beehive_attend.
 *
 * <p>Its one lasting thread watches the clock and does no I/O, since no JDBC call can be trusted to
 * return. This object's monitor guards the state of holds and of acquisitions.
 */
final class Node {
  static final String CLOSED = "the client is closed";
  static final String TAKEN_AWAY = "the server no longer has this hold";
  private static final String NOT_RENEWED = "no renewal got through in time";
  private static final String ATTEND = "CALL beehive_attend(?, ?::bigint[], ?::interval)";

  private static final long IDLE_TIME = 2000;
  private static final long LONGEST_WAIT = 10_000;
  // A sleep does not count the time for which the host is suspended, so each is short.
  private static final long TICK = 100;

  final String id = hostName() + ":" + ProcessHandle.current().pid() + ":" + UUID.randomUUID();
  final Links links;

  /** Its monitor is taken before this object's, and never after. */
  final Scheduler scheduler = new Scheduler(this);

  /** A job's claim is in flight, so an attempt that is news may yet be explained. */
  volatile boolean isClaiming;

  private final Farewells farewells;
  private final Map<Long, Hold> holds = new HashMap<>();
  private final Map<String, Acquisition> acquisitions = new HashMap<>();

  /** The holds that have not been left, lost or not, and the calls that may lead to one. */
  private int users;

  /** When the waiters next need a call. */
  private long lookAt;

  /** When a claim's reply was found to be missing, unless a call has looked for its grant since. */
  private long doubtedAt = -Time.FOREVER;

  private long pausedUntil;
  private long wakeAt;
  private boolean watching;
  private boolean attending;
  private boolean closed;

  Node(DataSource dataSource) {
    links = new Links(dataSource);
    farewells = new Farewells(links);
  }

  /** Keeps a connection until the matching call of leave. */
  synchronized void enter() {
    checkOpen();
    if (!watching) {
      Threads.start(this::watch);
      watching = true;
    }
    users++;
  }

  synchronized void leave() {
    users--;
  }

  synchronized void checkOpen() {
    if (closed) {
      throw new IllegalStateException(CLOSED);
    }
  }

  void close() {
    scheduler.close();
    synchronized (this) {
      closed = true;
      acquisitions.values().forEach(it -> it.wake.release());
      if (users > 0) {
        return;
      }
    }
    // The caller may close the pool next.
    links.takeIdle(0, 0).forEach(Link::close);
  }

  synchronized void begin(Acquisition acquisition) {
    enter();
    acquisitions.put(acquisition.holder.thread(), acquisition);
  }

  synchronized void queue(Acquisition acquisition) {
    acquisition.isQueued = acquisition.hold == null;
    acquisition.wasQueued = true;
    lookAt = 0;
    attendIfDue();
  }

  /** A grant may be heard of twice: from the acquisition's own call, and from the loop. */
  synchronized void grant(Acquisition acquisition, long token, long sent) {
    if (acquisition.hold == null || acquisition.hold.token() < token) {
      forget(acquisition);
      acquisition.hold = new Hold(this, acquisition.holder, token, acquisition.lease());
    }
    if (acquisition.hold.token() == token) {
      keep(acquisition.hold, sent);
    }
    acquisition.isQueued = false;
    acquisition.wake.release();
  }

  /** Ends the acquisition with its hold, unless it has none that leaves time to work. */
  synchronized Hold collect(Acquisition acquisition) {
    Hold hold = acquisition.hold;
    if (hold != null && Time.now() <= hold.confirmedAt + hold.lease / 2) {
      hold.taker = Thread.currentThread();
      hold.isShared = acquisition.isShared();
      acquisitions.remove(acquisition.holder.thread());
      return hold;
    }
    forget(acquisition);
    return null;
  }

  /** Drops a grant that no work has been told of. Asking again renews it. */
  private void forget(Acquisition acquisition) {
    if (acquisition.hold != null) {
      holds.remove(acquisition.hold.token());
      acquisition.hold = null;
    }
  }

  /** Ends an acquisition that has failed, and whatever the server may have of it. */
  void withdraw(Acquisition acquisition, boolean mustRelease) {
    synchronized (this) {
      acquisitions.remove(acquisition.holder.thread());
      acquisition.isQueued = false;
      forget(acquisition);
    }
    try {
      if (mustRelease && links.hasConnected) {
        Farewell farewell = Farewells.release(acquisition.holder, 0);
        farewell.endsRequest = acquisition.wasQueued;
        long lease = acquisition.lease();
        farewells.pending.put(acquisition.holder, farewell);
        farewells.send(acquisition.holder, farewell, lease, Time.now() + lease);
      }
    } finally {
      left(acquisition.holder);
    }
  }

  /** Ends the hold by this call, once. False if it had been lost. */
  boolean end(Hold hold, Farewell farewell) {
    synchronized (this) {
      if (hold.isLeft) {
        return true;
      }
      isHeld(hold);
      hold.isLeft = true;
      holds.remove(hold.token());
      farewells.pending.put(hold.token(), farewell);
    }
    try {
      return farewells.send(hold.token(), farewell, hold.lease, hold.confirmedAt + hold.lease)
          && !hold.loss.isDone();
    } finally {
      left(hold.holder);
    }
  }

  private synchronized void left(Holder holder) {
    leave();
    if (acquisitions.values().stream().anyMatch(it -> it.isQueued && it.mayWant(holder.name()))) {
      lookAt = 0;
      attendIfDue();
    }
  }

  /** Keeps a job's attempt, even one that was granted as the client closed. */
  synchronized void adopt(Hold hold, long sent) {
    hold.isAttempt = true;
    users++;
    keep(hold, sent);
  }

  /** Has the loop look for an attempt that a claim has granted, and whose reply was lost. */
  synchronized void lookForStrays() {
    doubtedAt = Time.now();
    attendIfDue();
  }

  private void keep(Hold hold, long sent) {
    hold.confirmedAt = Math.max(hold.confirmedAt, sent);
    holds.put(hold.token(), hold);
    wakeBy(hold.renewAt());
  }

  /** Reads the clock too, since a process that was paused may run before its watcher does. */
  synchronized boolean isHeld(Hold hold) {
    if (Time.now() >= hold.deadline()) {
      lose(hold, NOT_RENEWED);
    }
    return holds.get(hold.token()) == hold;
  }

  /** The work has the rest of the lease to stop in, and then the lock is released for it. */
  synchronized void lose(Hold hold, String reason) {
    lose(hold, reason, hold.confirmedAt + hold.lease);
  }

  private void lose(Hold hold, String reason, long releaseAt) {
    if (holds.remove(hold.token(), hold)) {
      Acquisition untold = acquisitions.get(hold.holder.thread());
      if (untold != null) {
        untold.hold = null;
        untold.askAgain();
      } else {
        farewells.releaseLater(hold.holder, hold.token(), releaseAt);
        hold.loss.complete(reason);
      }
    }
  }

  synchronized List<Hold> takenHere(String name) {
    return holds.values().stream()
        .filter(hold -> hold.taker == Thread.currentThread() && hold.name().equals(name))
        .toList();
  }

  /** The tokens of the holds, and of those that are being given up, as an SQL array. */
  synchronized String knownTokens() {
    List<Object> tokens = new ArrayList<>(holds.keySet());
    farewells.pending.forEach(
        (key, farewell) -> {
          if (key instanceof Long && !farewell.isGone) {
            tokens.add(key);
          }
        });
    return tokens.stream().map(Object::toString).collect(Collectors.joining(",", "{", "}"));
  }

  private List<Hold> liveHolds() {
    return List.copyOf(holds.values()).stream().filter(this::isHeld).toList();
  }

  private List<Acquisition> waiters() {
    return acquisitions.values().stream().filter(it -> it.isQueued).toList();
  }

  private long earliest(ToLongFunction<Hold> moment) {
    return holds.values().stream().mapToLong(moment).min().orElse(Time.FOREVER);
  }

  private long shortestLease() {
    LongStream leases = waiters().stream().mapToLong(Acquisition::lease);
    return Math.min(earliest(hold -> hold.lease), leases.min().orElse(Time.FOREVER));
  }

  private void wakeBy(long moment) {
    if (moment < wakeAt) {
      wakeAt = moment;
      notifyAll();
    }
  }

  private synchronized void watch() {
    while (true) {
      for (Hold hold : liveHolds()) {
        // The loop's call may be older than this hold, and have a time limit too long for it.
        if (Time.now() >= hold.renewAt() + Link.timeLimit(hold.lease)) {
          links.cancelLoop(hold.renewAt());
        }
      }
      boolean isOver = closed && users == 0;
      if (isOver) {
        links.cancelLoop(Time.FOREVER);
      }
      boolean isBusy = farewells.tick(!isOver) || attending || users > 0;
      if (!links.tick(isBusy, closed && !isBusy ? 0 : IDLE_TIME)) {
        watching = false;
        return;
      }
      wakeAt = Math.min(Time.now() + TICK, earliest(Hold::deadline));
      attendIfDue();
      try {
        wait(Math.max(wakeAt - Time.now(), 1));
      } catch (InterruptedException e) {
        Threads.LOG.log(System.Logger.Level.DEBUG, "the watcher goes on after an interrupt");
      }
    }
  }

  private void attendIfDue() {
    if (attending) {
      return;
    }
    long dueAt = Math.min(earliest(Hold::renewAt), waiters().isEmpty() ? Time.FOREVER : lookAt);
    dueAt = Math.max(Time.now() < doubtedAt + LONGEST_WAIT ? 0 : dueAt, pausedUntil);
    if (dueAt <= Time.now()) {
      long lease = shortestLease();
      Threads.start(() -> attend(lease));
      attending = true;
    } else {
      wakeBy(dueAt);
    }
  }

  private void attend(long lease) {
    boolean mustPause = true;
    try {
      mustPause = !exchange(Link.timeLimit(lease));
    } catch (SQLException error) {
      Threads.LOG.log(System.Logger.Level.DEBUG, "could not attend", error);
      synchronized (this) {
        waiters().forEach(waiter -> waiter.fail(error));
      }
    } finally {
      synchronized (this) {
        attending = false;
        if (mustPause) {
          lookAt = 0;
          pausedUntil = Time.now() + Math.min(100, lease / 20);
        }
        attendIfDue();
      }
    }
  }

  /** Makes one call, and acts on its news. False if another call now would only repeat them. */
  private boolean exchange(long limit) throws SQLException {
    List<Hold> held;
    List<Acquisition> queued;
    Link.Reply reply;
    boolean mayBlock;
    Link link = links.take(true, limit);
    try {
      long wait = 0;
      String tokens;
      synchronized (this) {
        held = liveHolds();
        queued = waiters();
        tokens = knownTokens();
        lookAt = Time.FOREVER;
        mayBlock = links.mayBlock(link);
        if (mayBlock && !queued.isEmpty()) {
          // It returns when a renewal is due, which leaves time for another try if it hangs.
          long longest = Math.min(LONGEST_WAIT, shortestLease() / 4);
          wait = Time.clamp(earliest(Hold::renewAt) - Time.now(), 0, longest);
        }
      }
      reply = link.call(ATTEND, List.of(id, tokens, Time.interval(wait)), wait, limit);
    } finally {
      links.put(link);
    }
    Map<?, ?> news = (Map<?, ?>) Json.parse(reply.row().get(0));
    synchronized (this) {
      long pause = (long) Math.ceil(Double.parseDouble((String) news.get("next_in")) * 1000);
      lookAt = Math.min(lookAt, mayBlock ? 0 : Time.now() + Math.max(pause, 1));
      for (Object lost : (List<?>) news.get("lost")) {
        noteLoss(Long.parseLong((String) lost), ((Map<?, ?>) news.get("reasons")).get(lost));
      }
      held.stream().filter(this::isHeld).forEach(hold -> keep(hold, reply.sent()));
      boolean isSettled = true;
      for (Object gained : (List<?>) news.get("gained")) {
        isSettled &= noteGain((Map<?, ?>) gained, reply.sent());
      }
      if (isSettled && reply.sent() >= doubtedAt) {
        doubtedAt = -Time.FOREVER;
      }
      List<Acquisition> waiting = queued.stream().filter(it -> it.isQueued).toList();
      waiting.forEach(waiter -> waiter.failure = null);
      if (Integer.parseInt((String) news.get("requests")) < waiting.size()) {
        waiting.forEach(Acquisition::askAgain);
        return false;
      }
      return isSettled;
    }
  }

  private void noteLoss(long token, Object reason) {
    Hold hold = holds.get(token);
    if (hold != null && reason == null) {
      lose(hold, TAKEN_AWAY);
    } else if (hold != null && acquisitions.containsKey(hold.holder.thread())) {
      // No work has been told of it, and its own acquisition would wait behind it.
      lose(hold, TAKEN_AWAY);
      farewells.releaseLater(hold.holder, token, 0);
    } else if (hold != null) {
      // It stands until its work has stopped, or until the server ends its lease.
      lose(hold, "recalled: " + reason, Time.FOREVER);
    }
    Farewell farewell = farewells.pending.get(token);
    if (farewell != null) {
      farewell.isGone = true;
    }
  }

  /** False if the hold is left for a job's claim to find. */
  private boolean noteGain(Map<?, ?> gained, long sent) {
    long token = Long.parseLong((String) gained.get("token"));
    Holder holder = new Holder((String) gained.get("name"), id, (String) gained.get("thread"));
    Farewell farewell = farewells.pending.get(token);
    if (acquisitions.containsKey(holder.thread())) {
      grant(acquisitions.get(holder.thread()), token, sent);
    } else if (farewell != null) {
      farewell.isGone = false;
    } else if (!holds.containsKey(token)) {
      Object job = gained.get("job");
      if (job == null) {
        farewells.releaseLater(holder, token, 0);
      } else if (isClaiming) {
        return false;
      } else {
        farewells.giveBack(holder, token, () -> scheduler.claimSoon(List.of(job)));
      }
      wakeBy(0);
    }
    return true;
  }

  private static String hostName() {
    try {
      return InetAddress.getLocalHost().getHostName();
    } catch (UnknownHostException e) {
      return "unknown";
    }
  }
}

package beehive;

import java.sql.SQLException;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CountDownLatch;

/**
 * The calls that end holds, requests and runs. Each is kept until it has got through, since the
 * server renews whatever the node has, wanted or not.
 */
final class Farewells {
  // With no token, it also ends a request, and a grant whose reply was lost.
  private static final String RELEASE = "SELECT beehive_release(?, ?, thread => ?)::text";
  private static final String RELEASE_TOKEN =
      "SELECT beehive_release(?, ?, thread => ?, token => ?)::text";
  private static final String FINISH = "SELECT beehive_job_finish(?, ?, token => ?)::text";
  private static final String FAIL =
      "SELECT beehive_job_fail(?, ?, token => ?, error => ?, interrupted => ?)::text";

  private static final int LONGEST_ERROR_TEXT = 3900;
  private static final long LONGEST_RELEASE = 5000;
  // A success that is not recorded is run again, so it is worth more patience.
  private static final long LONGEST_FINISH = 60_000;

  /** By the hold's token, or by the holder if it has none. */
  final Map<Object, Farewell> pending = new ConcurrentHashMap<>();

  private final Links links;
  private volatile boolean sweeping;

  static final class Farewell {
    private final String sql;
    private final List<Object> parameters;
    private volatile long dueAt = Time.FOREVER;
    private volatile long expiresAt;

    /** The server has said that the hold is lost, and need not be asked about it again. */
    volatile boolean isGone;

    /** It ends a request, which the server would renew in silence, so it is never dropped. */
    volatile boolean endsRequest;

    private volatile Runnable afterwards = () -> {};

    private Farewell(String sql, List<Object> parameters) {
      this.sql = sql;
      this.parameters = parameters;
    }
  }

  Farewells(Links links) {
    this.links = links;
  }

  static Farewell release(Holder holder, long token) {
    return holder.thread() == null
        ? releaseOnly(holder, token)
        : new Farewell(RELEASE, holder.parameters());
  }

  private static Farewell releaseOnly(Holder holder, long token) {
    return new Farewell(
        RELEASE_TOKEN, Arrays.asList(holder.name(), holder.node(), holder.thread(), token));
  }

  static Farewell finish(Holder holder, long token) {
    return new Farewell(FINISH, List.of(holder.name(), holder.node(), token));
  }

  static Farewell fail(Holder holder, long token, String error, boolean isInterrupted) {
    String text = error.replace("\0", "");
    text = text.substring(0, Math.min(text.length(), LONGEST_ERROR_TEXT));
    return new Farewell(FAIL, List.of(holder.name(), holder.node(), token, text, isInterrupted));
  }

  /** Ends, uncounted, an attempt that no work has been told of. */
  void giveBack(Holder holder, long token, Runnable afterwards) {
    Farewell farewell = fail(holder, token, "the reply to its claim was lost", true);
    farewell.afterwards = afterwards;
    sendLater(token, farewell, 0);
  }

  /** It names the token, since news of an unwanted hold may be older than the holder's next. */
  void releaseLater(Holder holder, long token, long moment) {
    sendLater(token, releaseOnly(holder, token), moment);
  }

  private void sendLater(long token, Farewell farewell, long moment) {
    farewell.dueAt = moment;
    farewell.expiresAt = Math.max(moment, Time.now()) + LONGEST_RELEASE;
    pending.put(token, farewell);
  }

  /** Makes a pending call. False if what it ends had certainly ended already. It never throws. */
  boolean send(Object key, Farewell farewell, long lease, long expiresAt) {
    long patience = farewell.sql.equals(RELEASE) ? LONGEST_RELEASE : LONGEST_FINISH;
    farewell.expiresAt = expiresAt;
    long giveUpAt = Math.min(expiresAt, Time.now() + patience);
    for (int tries = 0; ; tries++) {
      try {
        // An earlier try may have worked, and only its reply been lost.
        return call(key, farewell, Math.min(Link.timeLimit(lease), patience)) || tries > 0;
      } catch (SQLException error) {
        if (!SqlStates.isTransient(error) || Time.now() >= giveUpAt) {
          String message = "could not give up " + farewell.parameters.get(0) + " yet: " + error;
          Threads.LOG.log(System.Logger.Level.WARNING, message);
          postpone(key, farewell, error);
          return true;
        }
      }
      if (tries > 0) {
        Threads.awaitUninterruptibly(new CountDownLatch(1)::await, Time.now() + 100);
      }
    }
  }

  /** Starts the calls that are due, if it may, and returns whether it has more to do. */
  boolean tick(boolean mayStart) {
    long now = Time.now();
    if (mayStart && !sweeping && pending.values().stream().anyMatch(it -> it.dueAt <= now)) {
      sweeping = true;
      Threads.start(this::sweep);
    }
    return sweeping || mayStart && !pending.isEmpty();
  }

  private void sweep() {
    try {
      for (Map.Entry<Object, Farewell> entry : pending.entrySet()) {
        try {
          if (entry.getValue().dueAt <= Time.now()) {
            call(entry.getKey(), entry.getValue(), LONGEST_RELEASE);
          }
        } catch (SQLException error) {
          postpone(entry.getKey(), entry.getValue(), error);
        }
      }
    } finally {
      sweeping = false;
    }
  }

  private boolean call(Object key, Farewell farewell, long limit) throws SQLException {
    String ended = links.call(farewell.sql, farewell.parameters, limit).row().get(0);
    pending.remove(key, farewell);
    farewell.afterwards.run();
    return Boolean.parseBoolean(ended);
  }

  /** One that is dropped comes back as news if the server is still renewing it. */
  private void postpone(Object key, Farewell farewell, SQLException error) {
    farewell.dueAt = Time.now() + 1000;
    boolean isHopeless = key instanceof Holder && !SqlStates.isTransient(error);
    if (!farewell.endsRequest && (isHopeless || Time.now() >= farewell.expiresAt)) {
      pending.remove(key, farewell);
    }
  }
}

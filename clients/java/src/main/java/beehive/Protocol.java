package beehive;

import java.net.InetAddress;
import java.net.UnknownHostException;
import java.sql.SQLException;
import java.sql.SQLTimeoutException;
import java.util.List;
import java.util.UUID;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.atomic.AtomicLong;
import javax.sql.DataSource;

/** A client's identity and connections, and the calls that end holds. */
final class Protocol {
  // With no token, it also ends a request, and a grant whose reply was lost.
  static final String RELEASE = "SELECT beehive_release(?, ?, thread => ?)::text";

  private static final long LONGEST_RELEASE = 5000;
  // A success that is not recorded is run again, so it is worth more patience.
  private static final long LONGEST_FINISH = 60_000;

  final Link calls;
  final Link blockingCalls;
  final Renewer renewer;
  final Waiters waiters = new Waiters();

  private final Link renewals;
  private final String node =
      hostName() + ":" + ProcessHandle.current().pid() + ":" + UUID.randomUUID();
  private final AtomicLong counter = new AtomicLong();

  Protocol(DataSource dataSource) {
    calls = new Link(dataSource);
    blockingCalls = new Link(dataSource);
    renewals = new Link(dataSource);
    renewer = new Renewer(renewals, List.of(calls, blockingCalls, renewals));
  }

  Holder newHolder(String name) {
    return new Holder(name, node, Long.toString(counter.incrementAndGet()));
  }

  /** A job's lock has no thread, so each attempt gets a node of its own. */
  String newJobNode() {
    return node + "/" + counter.incrementAndGet();
  }

  /** Borrows the connection for renewals before any grant, while the pool has one to lend. */
  void reserveRenewals(long lease) throws SQLException {
    calls.isOpen(Link.timeLimit(lease));
    renewals.open(Link.timeLimit(lease));
  }

  /** Ends the hold, once. False if it had been lost. */
  boolean release(Hold hold) {
    boolean wasHeld = leave(hold, RELEASE, hold.holder.parameters());
    waiters.wakeNext(hold.name());
    return wasHeld;
  }

  void throwUnlessTransient(SQLException error, boolean isNews) {
    // A wrong password or address must not look like a long wait.
    boolean neverConnected = !calls.hasConnected() && !(error instanceof SQLTimeoutException);
    if (neverConnected || !SqlStates.isTransient(error)) {
      throw new BeehiveException(error.getMessage(), error);
    }
    if (isNews) {
      Threads.LOG.log(System.Logger.Level.WARNING, "a call to the server failed: " + error);
    }
  }

  /**
   * Ends a hold, a request or a run. False if it had certainly ended already. A failure is not
   * thrown, since the lease ends it anyway.
   */
  boolean farewell(String sql, List<Object> parameters, long lease, long expiresAt) {
    long patience = sql.equals(RELEASE) ? LONGEST_RELEASE : LONGEST_FINISH;
    long giveUpAt = Math.min(expiresAt, Time.now() + patience);
    long limit = Math.min(Link.timeLimit(lease), patience);
    for (int tries = 0; ; tries++) {
      try {
        // An earlier try may have worked, and only its reply been lost.
        return Boolean.parseBoolean(calls.call(sql, parameters, limit).row().get(0)) || tries > 0;
      } catch (SQLException error) {
        if (!SqlStates.isTransient(error) || Time.now() >= giveUpAt) {
          String message = parameters.get(0) + " is left to expire: " + error;
          Threads.LOG.log(System.Logger.Level.WARNING, message);
          return true;
        }
      }
      if (tries > 0) {
        Threads.awaitUninterruptibly(new CountDownLatch(1)::await, Time.now() + 100);
      }
    }
  }

  /** Stops renewing and sends the statement, once. False if the hold had been lost. */
  boolean leave(Hold hold, String sql, List<Object> parameters) {
    if (hold.left.getAndSet(true)) {
      return true;
    }
    try {
      return farewell(sql, parameters, hold.lease, renewer.drop(hold)) && !hold.loss.isDone();
    } finally {
      renewer.leave();
    }
  }

  private static String hostName() {
    try {
      return InetAddress.getLocalHost().getHostName();
    } catch (UnknownHostException e) {
      return "unknown";
    }
  }
}

package beehive;

import beehive.Farewells.Farewell;
import java.sql.SQLException;
import java.time.Instant;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;

/** Claims a scheduled job's runs, attempts them, and records how they ended. */
final class JobLoop {
  private static final String CLAIM =
      "SELECT name, token, extract(epoch FROM scheduled_at)::bigint, attempt,"
          + " ceil(extract(epoch FROM next_at - clock_timestamp()) * 1000)::bigint"
          + " FROM beehive_job_claim(?, ?, ?, %s)";
  // The attempt, renewed, that a claim whose reply was lost has granted. Otherwise a row of NULLs.
  private static final String RECOVER =
      "SELECT granted.* FROM (SELECT) AS always LEFT JOIN ("
          + " SELECT name, beehive_token(name, node), extract(epoch FROM scheduled_at)::bigint,"
          + " attempt, beehive_renew(name, node)"
          + " FROM beehive_job_runs WHERE job = ? AND node = ? AND state = 'running'"
          + " AND beehive_token(name, node) <> ALL (?::bigint[]) LIMIT 1"
          + ") AS granted ON true";
  private static final String FINISH = "SELECT beehive_job_finish(?, ?, token => ?)::text";
  private static final String FAIL = "SELECT beehive_job_fail(?, ?, token => ?, error => ?)::text";

  private static final int LONGEST_ERROR_TEXT = 3900;

  private final Node node;
  private final String name;
  private final String schedule;
  private final JobOptions options;
  private final Job job;
  private boolean mayHold;

  /** A run that is being renewed, or else null and the time until the next claim. */
  private record Claim(Run run, long pause) {}

  JobLoop(Node node, String name, String schedule, JobOptions options, Job job) {
    this.node = node;
    this.name = name;
    this.schedule = schedule;
    this.options = options;
    this.job = job;
  }

  void run() throws InterruptedException {
    try {
      while (!Thread.interrupted()) {
        Claim claim = claim();
        if (claim.run() == null) {
          Thread.sleep(claim.pause());
        } else {
          attempt(claim.run());
        }
      }
      throw new InterruptedException();
    } finally {
      setMayHold(false);
    }
  }

  /** While it may, the node leaves alone a run that it does not know. */
  private void setMayHold(boolean value) {
    node.claims.addAndGet(Boolean.compare(value, mayHold));
    mayHold = value;
  }

  private Claim claim() throws InterruptedException {
    final boolean recovering = mayHold;
    Hold hold = null;
    node.enter();
    try {
      node.claiming.lockInterruptibly();
      setMayHold(true);
      Link.Reply reply = ask(recovering);
      List<String> row = reply.row();
      if (row.get(1) == null) {
        setMayHold(false);
        return new Claim(null, recovering ? 0 : Time.clamp(Long.parseLong(row.get(4)), 50, 60_000));
      }
      Holder holder = new Holder(row.get(0), node.id, null);
      hold = new Hold(node, holder, Long.parseLong(row.get(1)), options.lease);
      node.keep(hold, reply.sent());
      setMayHold(false);
      Instant scheduledAt = Instant.ofEpochSecond(Long.parseLong(row.get(2)));
      return new Claim(new Run(hold, scheduledAt, Integer.parseInt(row.get(3))), 0);
    } catch (SQLException error) {
      if (SqlStates.NOT_THE_HOLDER.equals(error.getSQLState())) {
        setMayHold(false);
      } else if (!SqlStates.isTransient(error)) {
        throw new BeehiveException(error.getMessage(), error);
      } else if (!recovering) {
        String message = "could not claim the job " + name + ", and will keep trying: " + error;
        Threads.LOG.log(System.Logger.Level.WARNING, message);
      }
      return new Claim(null, Math.min(1000, options.lease / 10));
    } finally {
      if (node.claiming.isHeldByCurrentThread()) {
        node.claiming.unlock();
      }
      if (hold == null) {
        node.leave();
      }
    }
  }

  private Link.Reply ask(boolean recovering) throws SQLException {
    long limit = Link.timeLimit(options.lease);
    if (recovering) {
      return node.links.call(RECOVER, Arrays.asList(name, node.id, node.knownTokens()), limit);
    }
    List<Object> parameters = new ArrayList<>(Arrays.asList(name, schedule, node.id));
    parameters.addAll(options.arguments.values());
    String named = String.join(", ", options.arguments.keySet());
    return node.links.call(CLAIM.formatted(named), parameters, limit);
  }

  private void attempt(Run run) throws InterruptedException {
    Hold hold = run.hold();
    try {
      if (hold.isHeld()) {
        job.run(run);
      }
      // Work that returns because it was told to stop has not succeeded.
      finish(hold, hold.isHeld() ? null : hold.lost(null));
    } catch (InterruptedException error) {
      finish(hold, error);
      throw error;
    } catch (Throwable error) {
      finish(hold, error);
    }
  }

  /** Records the error, or a success if it is null. */
  private void finish(Hold hold, Throwable error) {
    List<Object> parameters = new ArrayList<>(List.of(hold.name(), node.id, hold.token()));
    if (error != null) {
      Threads.LOG.log(System.Logger.Level.ERROR, "the job " + hold.name() + " failed", error);
      String text = error.toString().replace("\0", "");
      parameters.add(text.substring(0, Math.min(text.length(), LONGEST_ERROR_TEXT)));
    }
    Farewell farewell = new Farewell(error == null ? FINISH : FAIL, parameters);
    if (!node.end(hold, farewell) && error == null) {
      Threads.LOG.log(System.Logger.Level.WARNING, hold.lost(null).getMessage());
    }
  }
}

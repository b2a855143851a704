package beehive;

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
          + ") AS granted ON true";
  private static final String FINISH = "SELECT beehive_job_finish(?, ?, token => ?)::text";
  private static final String FAIL = "SELECT beehive_job_fail(?, ?, token => ?, error => ?)::text";

  private static final int LONGEST_ERROR_TEXT = 3900;

  private final Protocol protocol;
  private final String name;
  private final String schedule;
  private final JobOptions options;
  private final Job job;
  private String node;
  private boolean mayHold;

  /** A run that is being renewed, or else null and the time until the next claim. */
  private record Claim(Run run, long pause) {}

  JobLoop(Protocol protocol, String name, String schedule, JobOptions options, Job job) {
    this.protocol = protocol;
    this.name = name;
    this.schedule = schedule;
    this.options = options;
    this.job = job;
    this.node = protocol.newJobNode();
  }

  void run() throws InterruptedException {
    while (!Thread.interrupted()) {
      Claim claim = claim();
      if (claim.run() == null) {
        Thread.sleep(claim.pause());
      } else {
        attempt(claim.run());
        node = protocol.newJobNode();
      }
    }
    throw new InterruptedException();
  }

  private Claim claim() {
    protocol.renewer.enter();
    boolean recovering = mayHold;
    mayHold = false;
    Hold hold = null;
    try {
      Link.Reply reply = ask(recovering);
      List<String> row = reply.row();
      if (row.get(1) == null) {
        return new Claim(null, recovering ? 0 : Time.clamp(Long.parseLong(row.get(4)), 50, 60_000));
      }
      Holder holder = new Holder(row.get(0), node, null);
      hold = new Hold(protocol, holder, Long.parseLong(row.get(1)), options.lease);
      protocol.renewer.keep(hold, reply.sent());
      Instant scheduledAt = Instant.ofEpochSecond(Long.parseLong(row.get(2)));
      return new Claim(new Run(hold, scheduledAt, Integer.parseInt(row.get(3))), 0);
    } catch (SQLException error) {
      if (SqlStates.NOT_THE_HOLDER.equals(error.getSQLState())) {
        return new Claim(null, 0);
      }
      protocol.throwUnlessTransient(error, !recovering);
      mayHold = true;
      return new Claim(null, Math.min(1000, options.lease / 10));
    } finally {
      if (hold == null) {
        protocol.renewer.leave();
      }
    }
  }

  private Link.Reply ask(boolean recovering) throws SQLException {
    protocol.reserveRenewals(options.lease);
    long limit = Link.timeLimit(options.lease);
    if (recovering) {
      return protocol.calls.call(RECOVER, Arrays.asList(name, node), limit);
    }
    List<Object> parameters = new ArrayList<>(Arrays.asList(name, schedule, node));
    parameters.addAll(options.arguments.values());
    String named = String.join(", ", options.arguments.keySet());
    return protocol.calls.call(CLAIM.formatted(named), parameters, limit);
  }

  private void attempt(Run run) throws InterruptedException {
    Hold hold = run.hold();
    try {
      if (hold.isHeld()) {
        job.run(run);
      }
      // Work that returns because it was told to stop has not succeeded.
      finish(hold, hold.isHeld() ? null : hold.lost(null));
    } catch (InterruptedException | Error error) {
      finish(hold, error);
      throw error;
    } catch (Exception error) {
      finish(hold, error);
    }
  }

  /** Records the error, or a success if it is null. */
  private void finish(Hold hold, Throwable error) {
    List<Object> parameters = new ArrayList<>(List.of(hold.name(), node, hold.token()));
    if (error != null) {
      Threads.LOG.log(System.Logger.Level.ERROR, "the job " + hold.name() + " failed", error);
      String text = error.toString().replace("\0", "");
      parameters.add(text.substring(0, Math.min(text.length(), LONGEST_ERROR_TEXT)));
    }
    if (!protocol.leave(hold, error == null ? FINISH : FAIL, parameters) && error == null) {
      Threads.LOG.log(System.Logger.Level.WARNING, hold.lost(null).getMessage());
    }
  }
}

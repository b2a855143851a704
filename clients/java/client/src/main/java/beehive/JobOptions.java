package beehive;

import java.time.Duration;
import java.time.Instant;
import java.time.ZoneId;
import java.time.ZoneOffset;
import java.util.Map;
import java.util.TreeMap;

/**
 * The arguments of {@code beehive_job_claim}. All but the lease default as they do there. It is
 * immutable: each method returns a changed copy.
 */
public final class JobOptions {
  private static final String MAX_ATTEMPTS = "max_attempts => ?";

  final long lease;

  /** Each named argument as SQL with one placeholder, and its value. */
  final Map<String, Object> arguments;

  private JobOptions(long lease, Map<String, Object> arguments) {
    this.lease = lease;
    this.arguments = arguments;
  }

  /** The server's defaults, and a lease of 30 seconds. */
  public static JobOptions defaults() {
    return new JobOptions(0, Map.of()).lease(Duration.ofMillis(Time.DEFAULT_LEASE));
  }

  /** How long an attempt outlives a host that has died. */
  public JobOptions lease(Duration lease) {
    return new JobOptions(Time.lease(lease), with("lease", lease).arguments);
  }

  /** The zone that the schedule is read in: a region such as Europe/Berlin, or UTC. */
  public JobOptions timeZone(ZoneId zone) {
    return with("time_zone => ?", zone.equals(ZoneOffset.UTC) ? "UTC" : zone.getId());
  }

  /** How often each run is attempted, counting failed and abandoned attempts. */
  public JobOptions maxAttempts(int attempts) {
    return with(MAX_ATTEMPTS, attempts);
  }

  /** The pause after a failure, doubled each time. */
  public JobOptions backoff(Duration pause) {
    return with("backoff", pause);
  }

  /** How long an attempt may last. It is then told to stop, and has failed. */
  public JobOptions timeout(Duration limit) {
    return with("timeout", limit);
  }

  /** How late a run may still begin. Only if this is given does a new job make up for a run. */
  public JobOptions catchUp(Duration lateness) {
    return with("catch_up", lateness);
  }

  /** Whether each of several due runs is run, rather than only the latest. */
  public JobOptions backfill(boolean backfill) {
    return with("backfill => ?", backfill);
  }

  /** Whether a run may begin while another host is still at an earlier one. */
  public JobOptions overlap(boolean overlap) {
    return with("overlap => ?", overlap);
  }

  JobOptions forTick(Instant at) {
    return with(MAX_ATTEMPTS, arguments.getOrDefault(MAX_ATTEMPTS, 1))
        .with("at => ?::timestamptz", at.toString());
  }

  private JobOptions with(String name, Duration duration) {
    return with(name + " => ?::interval", Time.interval(Time.millis(duration)));
  }

  private JobOptions with(String sql, Object value) {
    Map<String, Object> changed = new TreeMap<>(arguments);
    changed.put(sql, value);
    return new JobOptions(lease, changed);
  }
}

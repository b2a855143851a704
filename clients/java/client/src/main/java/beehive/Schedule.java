package beehive;

import java.sql.SQLException;
import java.util.Objects;

/** A job that this host serves in the background. */
public final class Schedule implements AutoCloseable {
  final String name;

  /** Null for one tick of another scheduler. */
  final String expression;

  final JobOptions options;
  final Job job;

  /** Its attempts are made by the thread that asked for it. */
  final boolean isBlocking;

  // The scheduler's monitor guards the rest.
  long dueAt;
  boolean isClaiming;
  SQLException refusal;

  /** Since when its claims have failed. One of them may yet have been granted. */
  long failingSince = Time.FOREVER;

  /** It is a tick, and the server has said that nothing more is due. */
  boolean isSettled;

  /** The call that made it is waiting for the answer to its first claim. */
  boolean isAwaited;

  /** The attempt that has been granted and has not yet been ended. */
  Run run;

  /** The client's own thread, while it is in the job. */
  Thread worker;

  private final Scheduler scheduler;

  Schedule(
      Scheduler scheduler,
      String name,
      String expression,
      JobOptions options,
      Job job,
      boolean isBlocking) {
    this.scheduler = scheduler;
    this.name = Objects.requireNonNull(name, "name");
    this.expression = expression;
    this.options = Objects.requireNonNull(options, "options");
    this.job = Objects.requireNonNull(job, "job");
    this.isBlocking = isBlocking;
  }

  /**
   * Stops serving the job. It interrupts a running attempt, and waits for that, for one lease at
   * most. If the job then throws, the attempt is not counted, and another host takes the run up.
   */
  @Override
  public void close() {
    scheduler.stop(this::equals);
  }

  boolean isTick() {
    return expression == null;
  }

  boolean isBusy() {
    return isClaiming || run != null;
  }
}

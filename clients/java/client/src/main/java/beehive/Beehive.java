package beehive;

import java.time.Duration;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.Consumer;
import javax.sql.DataSource;

/**
 * Locks, leader election and scheduled jobs. Make one for the process, and share it between
 * threads.
 *
 * <p>While anything is held, awaited or scheduled it keeps one of the DataSource's connections, and
 * a second when a call is needed while the first is waiting. It gives each back after two idle
 * seconds.
 */
public final class Beehive implements AutoCloseable {
  private final Node node;
  private final ThreadLocal<Map<String, ClusterLock.Entry>> entries = new ThreadLocal<>();

  /** Makes a client, which connects when it is first used. */
  public Beehive(DataSource dataSource) {
    node = new Node(Objects.requireNonNull(dataSource, "dataSource"));
  }

  /** Returns the exclusive lock of this name, without taking it. */
  public ClusterLock getLockForName(String name) {
    return getLockForName(name, LockOptions.exclusive());
  }

  /** Returns the lock of this name, without taking it. */
  public ClusterLock getLockForName(String name, LockOptions options) {
    return new ClusterLock(
        node, entries, Objects.requireNonNull(name), Objects.requireNonNull(options));
  }

  /**
   * Waits for a hold that any thread may close and that is not re-entrant, for try-with-resources.
   *
   * @throws IllegalStateException if it would wait for a hold that this thread took
   */
  public Hold acquire(String name, LockOptions options) throws InterruptedException {
    return Acquisition.interruptibly(node, name, options, Time.FOREVER);
  }

  /**
   * The same, for a limited time. Zero only tries.
   *
   * @throws NotAcquiredException once the wait has passed
   */
  public Hold acquire(String name, LockOptions options, Duration wait) throws InterruptedException {
    return Acquisition.interruptibly(node, name, options, Time.millis(wait));
  }

  /**
   * Stands for leader until this thread is interrupted, and again after each loss. Both callbacks
   * run in this thread.
   *
   * @param onElected starts the work and returns, or itself watches {@link Hold#isHeld}
   * @param onDeposed stops the work; the release waits for it
   */
  public void elect(String name, LockOptions options, Consumer<Hold> onElected, Runnable onDeposed)
      throws InterruptedException {
    while (true) {
      try (Hold hold = acquire(name, options)) {
        CountDownLatch lost = new CountDownLatch(1);
        hold.loss.thenRun(lost::countDown);
        try {
          onElected.accept(hold);
          lost.await();
        } finally {
          onDeposed.run();
        }
      } catch (LockLostException e) {
        Threads.LOG.log(System.Logger.Level.INFO, e.getMessage());
        // A leader whose work always reports a loss must not spin.
        Thread.sleep(100);
      }
    }
  }

  /**
   * Runs the job in this thread whenever this host wins a run, until the thread is interrupted.
   *
   * @param schedule a crontab line's fields
   */
  public void schedule(String name, String schedule, JobOptions options, Job job)
      throws InterruptedException {
    Objects.requireNonNull(schedule, "schedule");
    node.scheduler.serveHere(new Schedule(node.scheduler, name, schedule, options, job, true));
  }

  /**
   * Serves the job in the background, until the result or this client is closed. Each attempt has a
   * daemon thread, which is interrupted when the work must stop. An idle job has no thread.
   *
   * @param schedule a crontab line's fields
   * @throws BeehiveException if the server refuses the first claim, but not if it is down
   */
  public Schedule serve(String name, String schedule, JobOptions options, Job job) {
    Objects.requireNonNull(schedule, "schedule");
    return node.scheduler.serve(new Schedule(node.scheduler, name, schedule, options, job, false));
  }

  /** Runs a tick of another scheduler on one host, with the default options. */
  public boolean once(String name, Instant at, Job job) throws Exception {
    return once(name, at, JobOptions.defaults(), job);
  }

  /**
   * Runs a tick of another scheduler on one host, and tells whether that was this one. The job runs
   * in this thread, and is first given any run that was triggered or is to be retried.
   *
   * @param at the moment for which the tick was scheduled, not that at which its timer fired
   * @param options a run has one attempt, unless these say otherwise
   * @throws BeehiveException if the server refuses the claim, or is out of reach for a lease
   * @throws LockLostException if an attempt was lost, cancelled or past its timeout
   * @throws Exception the first that the job threw, once the tick has been dealt with
   */
  public boolean once(String name, Instant at, JobOptions options, Job job) throws Exception {
    Objects.requireNonNull(job, "job");
    Instant tick = Objects.requireNonNull(at, "at").truncatedTo(ChronoUnit.SECONDS);
    AtomicBoolean hasRun = new AtomicBoolean();
    Job noting =
        run -> {
          hasRun.compareAndSet(false, run.scheduledAt().equals(tick));
          job.run(run);
        };
    node.scheduler.tick(
        new Schedule(node.scheduler, name, null, options.forTick(tick), noting, true));
    return hasRun.get();
  }

  /** Ends waits and schedules, and gives the connections back. Holds go on until they are left. */
  @Override
  public void close() {
    node.close();
  }
}

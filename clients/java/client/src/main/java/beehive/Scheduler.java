package beehive;

import java.sql.SQLException;
import java.time.Instant;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Comparator;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Set;
import java.util.function.Predicate;

/** A client's schedules, and the one thread that claims their runs. */
final class Scheduler {
  // A claim at least every two minutes tells the server that the schedule is still in use.
  private static final String CLAIM =
      "SELECT name, token, (extract(epoch FROM scheduled_at) * 1000)::bigint, attempt,"
          + " ceil(extract(epoch FROM least(next_at, now() + '2 min') - clock_timestamp()) * 1000)"
          + "::bigint, is_due::text FROM beehive_job_claim(?, ?, ?, %s)";
  private static final String TRIGGERED = "SELECT to_jsonb(beehive_job_triggered())::text";

  private static final long POLL_PERIOD = 1500;
  private static final long PAUSE_AFTER_REFUSAL = 30_000;

  private final Node node;
  private final Set<Schedule> schedules = new LinkedHashSet<>();
  private long pollAt;
  private long pausedUntil;
  private boolean isLooping;
  private boolean isFailing;
  private boolean isClosed;

  Scheduler(Node node) {
    this.node = node;
  }

  /** Waits for the first claim, unless the server is down, so that a mistake shows at once. */
  synchronized Schedule serve(Schedule schedule) {
    add(schedule);
    schedule.isAwaited = true;
    while (schedule.isAwaited && !isFailing && schedules.contains(schedule)) {
      Threads.pause(this, Time.FOREVER);
    }
    schedule.isAwaited = false;
    if (schedule.refusal != null) {
      throw new BeehiveException(schedule.refusal.getMessage(), schedule.refusal);
    }
    return schedule;
  }

  /** Makes the schedule's attempts in this thread, and ends only by an exception. */
  void serveHere(Schedule schedule) throws InterruptedException {
    attemptAll(schedule);
    throwWhyItEnded(schedule);
  }

  /** Makes attempts in this thread until nothing is due, and then throws the first failure. */
  void tick(Schedule tick) throws Exception {
    Throwable failure = attemptAll(tick);
    if (failure instanceof InterruptedException) {
      Thread.interrupted();
    }
    if (failure instanceof Error error) {
      throw error;
    } else if (failure != null) {
      throw failure instanceof Exception exception ? exception : new Exception(failure);
    } else if (!tick.isSettled) {
      throwWhyItEnded(tick);
    }
  }

  /** Gives the first failure, if any. */
  private Throwable attemptAll(Schedule schedule) {
    if (!Thread.currentThread().isInterrupted()) {
      add(schedule);
    }
    Throwable first = null;
    while (awaitRun(schedule)) {
      Throwable failure = attempt(schedule);
      first = first == null ? failure : first;
    }
    return first;
  }

  private static void throwWhyItEnded(Schedule schedule) throws InterruptedException {
    if (Thread.interrupted()) {
      throw new InterruptedException();
    } else if (schedule.refusal != null) {
      throw new BeehiveException(schedule.refusal.getMessage(), schedule.refusal);
    }
    throw new IllegalStateException(Node.CLOSED);
  }

  /** Ends these schedules, and the attempts that are on the client's own threads. */
  synchronized void stop(Predicate<Schedule> which) {
    List<Schedule> stopped = new ArrayList<>(schedules.stream().filter(which).toList());
    stopped.forEach(this::remove);
    stopped.removeIf(it -> it.isBlocking || it.worker == Thread.currentThread());
    stopped.forEach(this::interrupt);
    long began = Time.now();
    for (Schedule schedule : stopped) {
      long giveUpAt = began + schedule.options.lease;
      while (schedule.isBusy() && Time.now() < giveUpAt) {
        Threads.pause(this, giveUpAt);
      }
    }
  }

  synchronized void close() {
    isClosed = true;
    stop(schedule -> true);
  }

  synchronized void claimSoon(List<?> jobs) {
    for (Schedule schedule : schedules) {
      if (jobs.contains(schedule.name)) {
        schedule.dueAt = Math.min(schedule.dueAt, Time.now());
        notifyAll();
      }
    }
  }

  private synchronized void add(Schedule schedule) {
    if (isClosed) {
      throw new IllegalStateException(Node.CLOSED);
    }
    if (!isLooping) {
      Threads.start(this::loop);
      isLooping = true;
      isFailing = false;
      pollAt = Time.now() + POLL_PERIOD;
    }
    schedule.dueAt = Time.now();
    schedules.add(schedule);
    notifyAll();
  }

  private void remove(Schedule schedule) {
    schedules.remove(schedule);
    notifyAll();
  }

  private void interrupt(Schedule schedule) {
    if (schedule.worker != null) {
      schedule.worker.interrupt();
    }
  }

  private void loop() {
    for (Runnable call = awaitCall(); call != null; call = awaitCall()) {
      try {
        call.run();
      } finally {
        node.leave();
      }
    }
  }

  /** The call that has been due for longest, or null once there is no schedule. */
  private synchronized Runnable awaitCall() {
    while (!schedules.isEmpty()) {
      Schedule next =
          schedules.stream()
              .filter(it -> !it.isBusy() && it.dueAt <= pollAt)
              .min(Comparator.comparingLong(it -> it.dueAt))
              .orElse(null);
      long dueAt = Math.max(next == null ? pollAt : next.dueAt, pausedUntil);
      if (Time.now() < dueAt) {
        Threads.pause(this, dueAt);
        continue;
      }
      node.enter();
      if (next == null) {
        pollAt = Time.now() + POLL_PERIOD;
        long lease = schedules.stream().mapToLong(it -> it.options.lease).min().orElseThrow();
        return () -> poll(lease);
      }
      next.isClaiming = true;
      next.dueAt = Time.FOREVER;
      return () -> claim(next);
    }
    isLooping = false;
    return null;
  }

  private void poll(long lease) {
    try {
      Link.Reply reply = node.links.call(TRIGGERED, List.of(), Link.timeLimit(lease));
      claimSoon((List<?>) Json.parse(reply.row().get(0)));
    } catch (SQLException | RuntimeException error) {
      Threads.LOG.log(System.Logger.Level.DEBUG, "could not ask for triggered jobs", error);
    }
  }

  private void claim(Schedule schedule) {
    JobOptions options = schedule.options;
    List<Object> parameters =
        new ArrayList<>(Arrays.asList(schedule.name, schedule.expression, node.id));
    parameters.addAll(options.arguments.values());
    String sql = CLAIM.formatted(String.join(", ", options.arguments.keySet()));
    node.isClaiming = true;
    try {
      node.links.call(sql, parameters, Link.timeLimit(options.lease), it -> note(schedule, it));
    } catch (SQLException error) {
      noteFailure(schedule, error);
    } catch (RuntimeException error) {
      noteFailure(schedule, new SQLException(error.toString(), "XX000", error));
    } finally {
      node.isClaiming = false;
      synchronized (this) {
        schedule.isClaiming = false;
        notifyAll();
      }
    }
  }

  private synchronized void note(Schedule schedule, Link.Reply reply) {
    if (isFailing) {
      node.lookForStrays();
    }
    isFailing = false;
    schedule.isAwaited = false;
    List<String> row = reply.row();
    boolean wasInDoubt = schedule.failingSince != Time.FOREVER;
    schedule.failingSince = Time.FOREVER;
    schedule.isSettled = schedule.isTick() && !Boolean.parseBoolean(row.get(5));
    if (row.get(1) == null) {
      long pause = Math.max(Long.parseLong(row.get(4)), 50);
      if (schedule.isSettled && wasInDoubt) {
        // The tick may have gone to a claim whose reply was lost. Giving it back ends this pause.
        schedule.isSettled = false;
        pause = Link.timeLimit(schedule.options.lease);
      } else if (schedule.isSettled) {
        remove(schedule);
      }
      schedule.dueAt = Math.min(schedule.dueAt, Time.now() + pause);
      return;
    }
    Holder holder = new Holder(row.get(0), node.id, null);
    Hold hold = new Hold(node, holder, Long.parseLong(row.get(1)), schedule.options.lease);
    node.adopt(hold, reply.sent());
    Instant scheduledAt = Instant.ofEpochMilli(Long.parseLong(row.get(2)));
    schedule.run = new Run(hold, scheduledAt, Integer.parseInt(row.get(3)));
    if (!schedule.isBlocking) {
      Threads.start(() -> attempt(schedule));
    }
  }

  private synchronized void noteFailure(Schedule schedule, SQLException error) {
    String message = "could not claim the job " + schedule.name + ", and will keep trying: ";
    schedule.failingSince = Math.min(schedule.failingSince, Time.now());
    boolean isLate = Time.now() >= schedule.failingSince + schedule.options.lease;
    if (SqlStates.isTransient(error) && !(schedule.isTick() && isLate)) {
      if (!isFailing) {
        Threads.LOG.log(System.Logger.Level.WARNING, message + error);
      }
      isFailing = true;
      schedule.dueAt = Time.now();
      pausedUntil = Time.now() + Math.min(1000, schedule.options.lease / 10);
    } else if (schedule.isBlocking || schedule.isAwaited) {
      schedule.refusal = error;
      remove(schedule);
    } else {
      Threads.LOG.log(System.Logger.Level.ERROR, message + error);
      schedule.dueAt = Time.now() + PAUSE_AFTER_REFUSAL;
    }
  }

  /** False once the schedule has ended. An interrupt ends it, and stays set. */
  private synchronized boolean awaitRun(Schedule schedule) {
    while (schedule.run == null && !isOver(schedule)) {
      try {
        wait();
      } catch (InterruptedException e) {
        Thread.currentThread().interrupt();
      }
    }
    while (schedule.isClaiming) {
      Threads.pause(this, Time.FOREVER);
    }
    return schedule.run != null;
  }

  /** Asked by the thread that makes the schedule's attempts. */
  private synchronized boolean isOver(Schedule schedule) {
    if (schedule.isBlocking && Thread.currentThread().isInterrupted()) {
      remove(schedule);
    }
    return !schedules.contains(schedule);
  }

  /** Gives its failure, if any. */
  private Throwable attempt(Schedule schedule) {
    Hold hold = schedule.run.hold();
    Throwable error = null;
    try {
      if (!begin(schedule)) {
        error = new InterruptedException("the schedule ended before the attempt began");
      } else if (hold.isHeld()) {
        schedule.job.run(schedule.run);
      }
    } catch (Throwable thrown) {
      error = thrown;
      if (thrown instanceof InterruptedException) {
        Thread.currentThread().interrupt();
      }
    }
    try {
      boolean isShutdown = isOver(schedule);
      Throwable failure = hold.endAttempt(error, isShutdown);
      if (failure != null && !schedule.isTick()) {
        log(hold, failure, isShutdown && failure == error);
      }
      return failure;
    } finally {
      synchronized (this) {
        schedule.run = null;
        schedule.worker = null;
        schedule.dueAt = Time.now();
        if (isOver(schedule) || schedule.isSettled) {
          remove(schedule);
        }
        notifyAll();
      }
    }
  }

  private static void log(Hold hold, Throwable failure, boolean wasStopped) {
    String job = "the job " + hold.name();
    if (wasStopped) {
      Threads.LOG.log(System.Logger.Level.INFO, job + " was stopped: " + failure);
    } else {
      Threads.LOG.log(System.Logger.Level.ERROR, job + " failed", failure);
    }
  }

  /** Only the client's own thread is interrupted by a loss: the caller's would end the schedule. */
  private synchronized boolean begin(Schedule schedule) {
    Run run = schedule.run;
    if (!schedule.isBlocking) {
      schedule.worker = Thread.currentThread();
      run.hold().onLoss(() -> interruptIfAt(schedule, run));
    }
    return !isOver(schedule);
  }

  private synchronized void interruptIfAt(Schedule schedule, Run run) {
    if (schedule.run == run) {
      interrupt(schedule);
    }
  }
}

package beehive;

import static java.util.concurrent.TimeUnit.MILLISECONDS;

import java.util.concurrent.Executor;
import java.util.concurrent.SynchronousQueue;
import java.util.concurrent.ThreadPoolExecutor;
import java.util.concurrent.TimeUnit;

/** Starting threads, and waiting through interrupts. */
final class Threads {
  static final System.Logger LOG = System.getLogger("beehive");

  private static final Executor POOL =
      new ThreadPoolExecutor(
          0, Integer.MAX_VALUE, 200, MILLISECONDS, new SynchronousQueue<>(), Threads::daemon);

  /** A wait with a time limit, such as a latch's or a lock's. */
  interface TimedWait {
    boolean await(long timeout, TimeUnit unit) throws InterruptedException;
  }

  private Threads() {}

  /** Runs the task at once, on a thread that has nothing else to do. */
  static void start(Runnable task) {
    POOL.execute(task);
  }

  private static Thread daemon(Runnable task) {
    Thread thread = new Thread(task, "beehive");
    thread.setDaemon(true);
    return thread;
  }

  /**
   * Waits once on a monitor that the caller holds, and leaves an interrupt for the caller to find.
   * A new interrupt ends the wait, since a notification may have been missed with it.
   */
  static void pause(Object monitor, long deadline) {
    boolean interrupted = Thread.interrupted();
    try {
      MILLISECONDS.timedWait(monitor, deadline - Time.now());
    } catch (InterruptedException e) {
      interrupted = true;
    }
    if (interrupted) {
      Thread.currentThread().interrupt();
    }
  }

  /** Waits until the deadline at most, and leaves an interrupt for the caller to find. */
  static boolean awaitUninterruptibly(TimedWait wait, long deadline) {
    boolean interrupted = false;
    try {
      while (true) {
        try {
          return wait.await(deadline - Time.now(), MILLISECONDS);
        } catch (InterruptedException e) {
          interrupted = true;
        }
      }
    } finally {
      if (interrupted) {
        Thread.currentThread().interrupt();
      }
    }
  }
}

package beehive;

import java.util.concurrent.TimeUnit;

/** Starting threads, and waiting through interrupts. */
final class Threads {
  static final System.Logger LOG = System.getLogger("beehive");

  /** A wait with a time limit, such as a latch's or a lock's. */
  interface TimedWait {
    boolean await(long timeout, TimeUnit unit) throws InterruptedException;
  }

  private Threads() {}

  static void start(String name, Runnable task) {
    Thread thread = new Thread(task, "beehive-" + name);
    thread.setDaemon(true);
    thread.start();
  }

  /** Waits until the deadline at most, and leaves an interrupt for the caller to find. */
  static boolean awaitUninterruptibly(TimedWait wait, long deadline) {
    boolean interrupted = false;
    try {
      while (true) {
        try {
          return wait.await(deadline - Time.now(), TimeUnit.MILLISECONDS);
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

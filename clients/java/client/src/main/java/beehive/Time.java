package beehive;

import java.time.Duration;
import java.util.concurrent.TimeUnit;
import java.util.function.LongSupplier;

/** Moments and durations as milliseconds on a clock that counts the time spent suspended. */
final class Time {
  /** Longer than any wait, and small enough to add to a moment. */
  static final long FOREVER = Long.MAX_VALUE / 4;

  static final long DEFAULT_LEASE = 30_000;

  private static final long SHORTEST_LEASE = 100;
  private static final long ORIGIN = System.nanoTime();

  static LongSupplier wallClock = System::currentTimeMillis;

  /** How far the wall clock is ahead of the monotonic one, and the sum of its leaps forward. */
  private static long lead = wallClock.getAsLong();

  private static long leaps;

  private Time() {}

  /** The monotonic clock stops while the host is suspended, which shows as a leap of the other. */
  static synchronized long now() {
    long before = monotonic();
    long wall = wallClock.getAsLong();
    long after = monotonic();
    // The margins keep rounding, and a pause between the readings, from adding up.
    if (wall - after > lead + 2) {
      leaps += wall - after - lead;
      lead = wall - after;
    } else if (wall - before < lead - 2) {
      lead = wall - before;
    }
    return after + leaps;
  }

  private static long monotonic() {
    return (System.nanoTime() - ORIGIN) / 1_000_000;
  }

  static long millis(Duration duration) {
    return clamp(TimeUnit.MILLISECONDS.convert(duration), -FOREVER, FOREVER);
  }

  static long lease(Duration lease) {
    if (millis(lease) < SHORTEST_LEASE) {
      throw new IllegalArgumentException(
          "a lease must be at least " + SHORTEST_LEASE + " ms, not " + lease);
    }
    return millis(lease);
  }

  static long clamp(long value, long least, long most) {
    return Math.min(Math.max(value, least), most);
  }

  static String interval(long millis) {
    return millis + " ms";
  }
}

package beehive;

import java.time.Duration;
import java.util.concurrent.TimeUnit;

/** Moments and durations as milliseconds on the monotonic clock. */
final class Time {
  /** Longer than any wait, and small enough to add to a moment. */
  static final long FOREVER = Long.MAX_VALUE / 4;

  static final long DEFAULT_LEASE = 30_000;

  private static final long SHORTEST_LEASE = 100;
  private static final long ORIGIN = System.nanoTime();

  private Time() {}

  static long now() {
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

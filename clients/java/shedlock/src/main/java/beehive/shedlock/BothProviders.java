package beehive.shedlock;

import java.time.Duration;
import java.util.Optional;
import net.javacrumbs.shedlock.core.ExtensibleLockProvider;
import net.javacrumbs.shedlock.core.LockConfiguration;
import net.javacrumbs.shedlock.core.LockProvider;
import net.javacrumbs.shedlock.core.SimpleLock;

/** Grants a lock only if both providers do, and gives the first's back if the second does not. */
record BothProviders(LockProvider first, LockProvider second) implements ExtensibleLockProvider {
  @Override
  public Optional<SimpleLock> lock(LockConfiguration configuration) {
    return first.lock(configuration).flatMap(held -> addSecond(held, configuration));
  }

  private Optional<SimpleLock> addSecond(SimpleLock held, LockConfiguration configuration) {
    Optional<SimpleLock> both = Optional.empty();
    try {
      both = second.lock(configuration).map(other -> new BothLocks(held, other));
      return both;
    } finally {
      if (both.isEmpty()) {
        held.unlock();
      }
    }
  }

  private static final class BothLocks implements SimpleLock {
    private SimpleLock first;
    private final SimpleLock second;

    BothLocks(SimpleLock first, SimpleLock second) {
      this.first = first;
      this.second = second;
    }

    @Override
    public void unlock() {
      try {
        second.unlock();
      } finally {
        first.unlock();
      }
    }

    @Override
    public Optional<SimpleLock> extend(Duration atMost, Duration atLeast) {
      Optional<SimpleLock> extended = first.extend(atMost, atLeast);
      if (extended.isEmpty()) {
        return extended;
      }
      // An extension replaces a lock, and this one is still unlocked if the second's fails.
      first = extended.get();
      return second.extend(atMost, atLeast).map(other -> new BothLocks(first, other));
    }
  }
}

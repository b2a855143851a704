package beehive;

import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.Condition;
import java.util.concurrent.locks.Lock;

/**
 * A re-entrant lock that excludes other threads and other processes. The objects that one {@link
 * Beehive} gives for a name are one lock.
 *
 * <p>Unlike a lock in memory, it can be lost. Then {@link #isHeldByCurrentThread} is false, the
 * {@link LockOptions#onLoss callback} runs, and re-entering and the last {@link #unlock} throw
 * {@link LockLostException}.
 */
public final class ClusterLock implements Lock {
  private final Node node;
  private final ThreadLocal<Map<String, Entry>> entries;
  private final String name;
  private final LockOptions options;

  /** A thread's hold, and how often it has locked it. */
  static final class Entry {
    private final Hold hold;
    private final LockOptions.Mode mode;
    private int count = 1;

    private Entry(Hold hold, LockOptions.Mode mode) {
      this.hold = hold;
      this.mode = mode;
    }
  }

  ClusterLock(
      Node node, ThreadLocal<Map<String, Entry>> entries, String name, LockOptions options) {
    this.node = node;
    this.entries = entries;
    this.name = name;
    this.options = options;
  }

  @Override
  public void lock() {
    lockUninterruptiblyWithin(Time.FOREVER);
  }

  @Override
  public void lockInterruptibly() throws InterruptedException {
    lockWithin(Time.FOREVER);
  }

  /** Takes the lock if it is free and nobody is queued for it. */
  @Override
  public boolean tryLock() {
    try {
      lockUninterruptiblyWithin(0);
      return true;
    } catch (NotAcquiredException e) {
      return false;
    }
  }

  @Override
  public boolean tryLock(long time, TimeUnit unit) throws InterruptedException {
    try {
      lockWithin(unit.toMillis(time));
      return true;
    } catch (NotAcquiredException e) {
      return false;
    }
  }

  @Override
  public void unlock() {
    Entry entry = requireEntry();
    if (--entry.count == 0) {
      entries.get().remove(name);
      if (entries.get().isEmpty()) {
        entries.remove();
      }
      entry.hold.close();
    }
  }

  /** Conditions are not supported. */
  @Override
  public Condition newCondition() {
    throw new UnsupportedOperationException("a ClusterLock has no conditions");
  }

  /** Whether this thread has locked it, and has not lost it. It makes no call to the server. */
  public boolean isHeldByCurrentThread() {
    Entry entry = entry();
    return entry != null && entry.hold.isHeld();
  }

  /** How many unlocks this thread owes, even if it has lost the lock. */
  public int getHoldCount() {
    Entry entry = entry();
    return entry == null ? 0 : entry.count;
  }

  /** This thread's hold, for its token and for guards. */
  public Hold hold() {
    return requireEntry().hold;
  }

  private void lockWithin(long wait) throws InterruptedException {
    if (Thread.interrupted()) {
      throw new InterruptedException();
    }
    if (!reenter()) {
      enter(Acquisition.interruptibly(node, name, options, wait));
    }
  }

  private void lockUninterruptiblyWithin(long wait) {
    if (!reenter()) {
      enter(Acquisition.uninterruptibly(node, name, options, wait));
    }
  }

  private boolean reenter() {
    Entry entry = entry();
    if (entry == null) {
      return false;
    }
    if (!entry.mode.equals(options.mode)) {
      throw new IllegalStateException("this thread holds \"" + name + "\" in another mode");
    }
    if (!entry.hold.isHeld()) {
      throw entry.hold.lost(null);
    }
    entry.count++;
    return true;
  }

  private void enter(Hold hold) {
    if (entries.get() == null) {
      entries.set(new HashMap<>());
    }
    entries.get().put(name, new Entry(hold, options.mode));
  }

  private Entry entry() {
    return entries.get() == null ? null : entries.get().get(name);
  }

  private Entry requireEntry() {
    Entry entry = entry();
    if (entry == null) {
      throw new IllegalMonitorStateException("this thread has not locked \"" + name + "\"");
    }
    return entry;
  }
}

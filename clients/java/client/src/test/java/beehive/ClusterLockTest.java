package beehive;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.Collections;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Future;
import java.util.concurrent.FutureTask;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.Lock;
import org.junit.jupiter.api.Test;

class ClusterLockTest extends Fixture {
  @Test
  void reentersThroughAnyObjectOfTheNameAndReleasesAtTheLastUnlock() throws Exception {
    ClusterLock lock = hive.getLockForName("x");
    lock.lock();
    final long token = lock.hold().token();
    ClusterLock same = hive.getLockForName("x");
    assertTrue(same.tryLock());
    assertTrue(same.tryLock(0, TimeUnit.SECONDS));
    assertEquals(3, lock.getHoldCount());
    assertEquals(token, same.hold().token());
    assertThrows(IllegalStateException.class, hive.getLockForName("x", LockOptions.shared())::lock);

    lock.unlock();
    lock.unlock();
    assertTrue(same.isHeldByCurrentThread());
    assertEquals("x", held());
    same.unlock();
    assertFalse(lock.isHeldByCurrentThread());
    assertThrows(IllegalMonitorStateException.class, lock::unlock);
  }

  @Test
  void belongsToTheThreadThatLockedIt() throws Exception {
    ClusterLock lock = hive.getLockForName("x");
    lock.lock();
    Runnable other =
        () -> {
          assertFalse(lock.isHeldByCurrentThread());
          assertFalse(lock.tryLock());
          assertThrows(IllegalMonitorStateException.class, lock::unlock);
        };
    threads.submit(other).get();
    lock.unlock();
  }

  @Test
  void protectsPlainMemory() throws Exception {
    Lock lock = hive.getLockForName("x");
    int[] count = {0};
    Callable<Void> increment =
        () -> {
          lock.lock();
          int before = count[0];
          Thread.sleep(2);
          count[0] = before + 1;
          lock.unlock();
          return null;
        };
    for (Future<Void> done : threads.invokeAll(Collections.nCopies(30, increment))) {
      done.get();
    }
    assertEquals(30, count[0]);
  }

  @Test
  void lockKeepsWaitingThroughAnInterruptAndLeavesItSet() throws Exception {
    Lock lock = hive.getLockForName("x");
    FutureTask<Boolean> waiting =
        new FutureTask<>(
            () -> {
              lock.lock();
              lock.unlock();
              return Thread.interrupted();
            });
    Thread waiter = new Thread(waiting);
    lock.lock();
    waiter.start();
    eventually(() -> queued() == 1);
    waiter.interrupt();
    assertThrows(Exception.class, () -> waiting.get(600, TimeUnit.MILLISECONDS));
    assertEquals(1, queued());
    lock.unlock();
    assertTrue(waiting.get());

    Thread.currentThread().interrupt();
    assertThrows(InterruptedException.class, lock::lockInterruptibly);
  }

  @Test
  void lossCallsBackAndFailsReentryAndTheLastUnlock() throws Exception {
    CompletableFuture<Hold> lost = new CompletableFuture<>();
    ClusterLock lock = hive.getLockForName("x", BRIEF.onLoss(lost::complete));
    lock.lock();
    lock.lock();
    force("x");
    assertEquals(lock.hold(), lost.get());
    assertFalse(lock.isHeldByCurrentThread());
    assertThrows(LockLostException.class, lock::lock);
    lock.unlock();
    assertThrows(LockLostException.class, lock::unlock);

    lock.lock();
    assertTrue(lock.hold().token() > lost.get().token());
    lock.unlock();
  }
}

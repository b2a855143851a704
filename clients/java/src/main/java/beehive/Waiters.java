package beehive;

import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.Semaphore;

/** A client's own waiters, so that its release ends the next one's pause at once. */
final class Waiters {
  /** Belongs to the one waiter whose call may block on the server. */
  final Semaphore blockingTurn = new Semaphore(1);

  /** For each name, the waiters in order of arrival. */
  private final Map<String, Map<Holder, CountDownLatch>> byName = new HashMap<>();

  synchronized CountDownLatch listen(Holder holder) {
    CountDownLatch wake = new CountDownLatch(1);
    byName.computeIfAbsent(holder.name(), name -> new LinkedHashMap<>()).put(holder, wake);
    return wake;
  }

  synchronized void stopListening(Holder holder) {
    Map<Holder, CountDownLatch> waiters = byName.get(holder.name());
    if (waiters != null && waiters.remove(holder) != null && waiters.isEmpty()) {
      byName.remove(holder.name());
    }
  }

  synchronized void wakeNext(String name) {
    Map<Holder, CountDownLatch> waiters = byName.get(name);
    if (waiters != null) {
      waiters.values().iterator().next().countDown();
    }
  }
}

package beehive;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;

import java.time.Duration;
import java.util.concurrent.Future;
import org.junit.jupiter.api.Test;

class PathTest extends Fixture {
  @Test
  void pathExcludesItsAncestorsUntilItIsLeft() throws Exception {
    LockOptions path = LockOptions.path();
    final Hold leaf = hive.acquire("tenant/42/doc", path);
    hive.acquire("tenant/420", path, Duration.ZERO).close();
    assertFalse(hive.getLockForName("tenant", path).tryLock());

    Future<Hold> waiting = threads.submit(() -> hive.acquire("tenant/42", path));
    eventually(() -> queued() > 0);
    leaf.close();
    try (Hold tenant = waiting.get()) {
      assertEquals("tenant/42", tenant.name());
    }
  }
}

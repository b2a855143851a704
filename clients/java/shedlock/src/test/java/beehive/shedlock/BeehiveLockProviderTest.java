package beehive.shedlock;

import static java.time.Duration.ZERO;
import static java.time.Duration.ofMillis;
import static java.time.Duration.ofMinutes;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import com.zaxxer.hikari.HikariDataSource;
import java.util.Objects;
import net.javacrumbs.shedlock.core.ExtensibleLockProvider;
import net.javacrumbs.shedlock.core.LockProvider;
import net.javacrumbs.shedlock.core.SimpleLock;
import net.javacrumbs.shedlock.support.LockException;
import net.javacrumbs.shedlock.test.support.AbstractExtensibleLockProviderIntegrationTest;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.jdbc.datasource.DataSourceTransactionManager;
import org.springframework.jdbc.datasource.DriverManagerDataSource;
import org.springframework.jdbc.datasource.TransactionAwareDataSourceProxy;
import org.springframework.transaction.support.TransactionTemplate;

/** ShedLock's own tests of a provider, and what this one adds, on a pool without auto-commit. */
@Timeout(120)
class BeehiveLockProviderTest extends AbstractExtensibleLockProviderIntegrationTest {
  private static final String URL =
      Objects.requireNonNull(
          System.getenv("BEEHIVE_TEST_SERVER"), "run these with: make test TEST=shedlock");
  private static final HikariDataSource POOL = new HikariDataSource();
  private static final JdbcTemplate ADMIN = new JdbcTemplate(new DriverManagerDataSource(URL));

  private final BeehiveLockProvider provider = new BeehiveLockProvider(POOL);

  @BeforeAll
  static void openPool() {
    POOL.setJdbcUrl(URL);
    POOL.setAutoCommit(false);
    POOL.setMaximumPoolSize(4);
  }

  @AfterAll
  static void closePool() {
    POOL.close();
  }

  /** ShedLock's tests share some names, and may leave them locked. */
  @BeforeEach
  void freeAll() {
    ADMIN.execute("SELECT beehive_force_unlock(name) FROM beehive_held_locks");
  }

  @Override
  protected ExtensibleLockProvider getLockProvider() {
    return provider;
  }

  @Override
  protected void assertLocked(String name) {
    assertThat(isLocked(name)).isTrue();
  }

  @Override
  protected void assertUnlocked(String name) {
    assertThat(isLocked(name)).isFalse();
  }

  private static boolean isLocked(String name) {
    String sql = "SELECT FROM beehive_jobs WHERE name = ? AND state <> 'abandoned'";
    return !ADMIN.queryForList(sql, name).isEmpty();
  }

  @Test
  void staysOutOfTheCallersTransaction() {
    LockProvider aware = new BeehiveLockProvider(new TransactionAwareDataSourceProxy(POOL));
    JdbcTemplate work = new JdbcTemplate(POOL);
    new TransactionTemplate(new DataSourceTransactionManager(POOL))
        .executeWithoutResult(
            transaction -> {
              work.execute("CREATE TABLE undone ()");
              SimpleLock lock = aware.lock(lockConfig(LOCK_NAME1)).orElseThrow();
              assertLocked(LOCK_NAME1);
              lock.unlock();
              assertUnlocked(LOCK_NAME1);
              transaction.setRollbackOnly();
            });
    assertThat(ADMIN.queryForObject("SELECT to_regclass('undone')", String.class)).isNull();
  }

  @Test
  void lateUnlockLeavesTheNextRunsLock() {
    SimpleLock late = provider.lock(lockConfig(LOCK_NAME1, ofMillis(1), ZERO)).orElseThrow();
    while (provider.lock(lockConfig(LOCK_NAME1)).isEmpty()) {
      sleepFor(ofMillis(1));
    }
    late.unlock();
    assertLocked(LOCK_NAME1);
  }

  @Test
  void interruptedThreadUnlocks() {
    SimpleLock lock = provider.lock(lockConfig(LOCK_NAME1)).orElseThrow();
    Thread.currentThread().interrupt();
    lock.unlock();
    assertThat(Thread.interrupted()).isTrue();
    assertUnlocked(LOCK_NAME1);
  }

  @Test
  void operatorWhoTakesTheLockKeepsTheMethodFromRunning() {
    ADMIN.execute("SELECT beehive_acquire('report', 'operator', lease => '1 day')");
    assertThat(provider.lock(lockConfig("report"))).isEmpty();
    ADMIN.execute("SELECT beehive_release('report', 'operator')");
    assertThat(provider.lock(lockConfig("report"))).isPresent();
  }

  @Test
  void refusedCallThrowsAndGivesTheOldLockBack() {
    LockProvider old = terms -> provider.lock(lockConfig(LOCK_NAME1));
    assertThatThrownBy(() -> provider.alongside(old).lock(lockConfig("x".repeat(256))))
        .isInstanceOf(LockException.class)
        .hasStackTraceContaining("255");
    assertUnlocked(LOCK_NAME1);
  }

  @Test
  void oldProviderThatCannotExtendLeavesBothLocksToBeUnlocked() {
    LockProvider old = terms -> provider.lock(lockConfig(LOCK_NAME1)).map(lock -> lock::unlock);
    SimpleLock both = provider.alongside(old).lock(lockConfig("both")).orElseThrow();
    assertThatThrownBy(() -> both.extend(ofMinutes(9), ZERO))
        .isInstanceOf(UnsupportedOperationException.class);
    both.unlock();
    assertUnlocked(LOCK_NAME1);
    assertUnlocked("both");
  }
}

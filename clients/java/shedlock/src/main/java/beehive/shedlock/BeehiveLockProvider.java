package beehive.shedlock;

import java.net.InetAddress;
import java.net.UnknownHostException;
import java.util.Objects;
import java.util.Optional;
import java.util.UUID;
import javax.sql.DataSource;
import net.javacrumbs.shedlock.core.AbstractSimpleLock;
import net.javacrumbs.shedlock.core.ExtensibleLockProvider;
import net.javacrumbs.shedlock.core.LockConfiguration;
import net.javacrumbs.shedlock.core.LockProvider;
import net.javacrumbs.shedlock.core.SimpleLock;

/**
 * ShedLock's locks as beehive's jobs of the same names. Only the server's clock counts, and no call
 * is part of the caller's transaction.
 */
public final class BeehiveLockProvider implements ExtensibleLockProvider {
  private static final String TERMS =
      "(?, ?, retention => ?::interval, hold_at_least => ?::interval)";
  private static final String START = "SELECT beehive_job_start" + TERMS;
  private static final String EXTEND = "SELECT beehive_job_extend" + TERMS;
  private static final String FINISH = "SELECT beehive_job_finish(?, ?)";

  private final String process = hostName() + ":" + ProcessHandle.current().pid();
  private final Calls calls;

  /** Makes a provider, which borrows a connection for each call. */
  public BeehiveLockProvider(DataSource dataSource) {
    calls = new Calls(Objects.requireNonNull(dataSource, "dataSource"));
  }

  /**
   * Returns a provider that takes the old provider's lock and then this one's, so that it can run
   * beside either during a rolling deploy.
   */
  public ExtensibleLockProvider alongside(LockProvider old) {
    return new BothProviders(Objects.requireNonNull(old, "old"), this);
  }

  @Override
  public Optional<SimpleLock> lock(LockConfiguration configuration) {
    // With a node for each run, one that has outlasted its lock cannot free the next one's.
    return hold(START, configuration, process + ":" + UUID.randomUUID());
  }

  private Optional<SimpleLock> hold(String sql, LockConfiguration terms, String node) {
    return calls
        .call(sql, terms.getName(), node, terms.getLockAtMostFor(), terms.getLockAtLeastFor())
        .map(answer -> new JobLock(terms, node));
  }

  private static String hostName() {
    try {
      return InetAddress.getLocalHost().getHostName();
    } catch (UnknownHostException e) {
      return "unknown";
    }
  }

  private final class JobLock extends AbstractSimpleLock {
    private final String node;

    JobLock(LockConfiguration configuration, String node) {
      super(configuration);
      this.node = node;
    }

    @Override
    protected void doUnlock() {
      calls.call(FINISH, lockConfiguration.getName(), node);
    }

    @Override
    protected Optional<SimpleLock> doExtend(LockConfiguration configuration) {
      return hold(EXTEND, configuration, node);
    }
  }
}

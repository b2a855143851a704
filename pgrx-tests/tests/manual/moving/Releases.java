import beehive.shedlock.BeehiveLockProvider;
import java.time.Duration;
import java.time.Instant;
import java.util.List;
import java.util.Optional;
import javax.sql.DataSource;
import net.javacrumbs.shedlock.core.LockConfiguration;
import net.javacrumbs.shedlock.core.LockProvider;
import net.javacrumbs.shedlock.core.SimpleLock;
import net.javacrumbs.shedlock.provider.jdbctemplate.JdbcTemplateLockProvider;
import org.postgresql.ds.PGSimpleDataSource;

/** Prints which of the three releases can take a lock, while each has it and afterwards. */
class Releases {
  private static final Duration LONG = Duration.ofMinutes(10);
  private static List<LockProvider> releases;

  public static void main(String[] args) {
    PGSimpleDataSource source = new PGSimpleDataSource();
    source.setUrl(args[0]);
    releases =
        List.of(
            new JdbcTemplateLockProvider(source), second(source), new BeehiveLockProvider(source));
    for (int release = 1; release <= 3; release++) {
      SimpleLock lock = lock(release).orElseThrow();
      report("while " + release + " runs");
      lock.unlock();
      report("afterwards");
    }
    lock(2).orElseThrow().extend(LONG, LONG).orElseThrow().unlock();
    report("within the least time of 2's extension");
  }

  private static LockProvider second(DataSource dataSource) {
    // The manual's code.
  }

  private static Optional<SimpleLock> lock(int release) {
    LockConfiguration terms = new LockConfiguration(Instant.now(), "report", LONG, Duration.ZERO);
    return releases.get(release - 1).lock(terms);
  }

  private static void report(String when) {
    StringBuilder line = new StringBuilder(when + ":");
    // Release 2 goes first, so that what it fails to give back shows.
    for (int release : List.of(2, 1, 3)) {
      lock(release)
          .ifPresent(
              lock -> {
                line.append(" ").append(release);
                lock.unlock();
              });
    }
    System.out.println(line);
  }
}

import beehive.shedlock.BeehiveLockProvider;
import javax.sql.DataSource;
import net.javacrumbs.shedlock.core.LockProvider;
import net.javacrumbs.shedlock.spring.annotation.EnableSchedulerLock;
import net.javacrumbs.shedlock.spring.annotation.SchedulerLock;
import org.springframework.beans.factory.annotation.Autowired;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.scheduling.annotation.EnableScheduling;
import org.springframework.scheduling.annotation.Scheduled;

/** A Spring Boot application that knows of beehive only by the manual's bean. */
@Configuration(proxyBeanMethods = false)
@EnableAutoConfiguration
@EnableScheduling
@EnableSchedulerLock(defaultLockAtMostFor = "10m")
public class Replica {
  public static void main(String[] args) {
    SpringApplication.run(Replica.class, args);
    System.out.println("ready");
  }

  // The manual's code.

  @Bean
  Reports reports() {
    return new Reports();
  }

  /** Records each run with the lock that this process has. It hangs once if told to. */
  public static class Reports {
    private static final String RECORD =
        """
        WITH told AS (DELETE FROM hang RETURNING 1)
        INSERT INTO runs
        SELECT pid, EXISTS (TABLE told),
            (SELECT started_at FROM beehive_jobs WHERE name = 'report' AND node LIKE '%:' || pid || ':%')
        FROM (VALUES (?)) AS process (pid)
        RETURNING hangs""";

    @Autowired private JdbcTemplate database;

    /** The method that must not run on two replicas. */
    @Scheduled(cron = "* * * * * *")
    @SchedulerLock(name = "report", lockAtMostFor = "5s", lockAtLeastFor = "500ms")
    public void report() throws InterruptedException {
      if (database.queryForObject(RECORD, Boolean.class, ProcessHandle.current().pid())) {
        Thread.sleep(Long.MAX_VALUE);
      }
    }
  }
}

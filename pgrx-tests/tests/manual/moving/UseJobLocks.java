import org.postgresql.ds.PGSimpleDataSource;

/** Tries a job through the page's JobLocks in several situations, and prints whether it ran. */
public class UseJobLocks {
  private static final Duration LONG = Duration.ofMinutes(10);
  private static JobLocks locks;

  public static void main(String[] arguments) {
    PGSimpleDataSource source = new PGSimpleDataSource();
    source.setUrl("jdbc:postgresql://%s:%s/%s".formatted(
        System.getenv("PGHOST"), System.getenv("PGPORT"), System.getenv("PGDATABASE")));
    source.setUser(System.getenv("PGUSER"));
    locks = new JobLocks(source);

    run("plain", LONG, Duration.ZERO, () -> report("while it runs", "plain", Duration.ZERO));
    report("after it has run", "plain", Duration.ZERO);

    try {
      run("failing", LONG, Duration.ZERO, () -> {
        throw new ArithmeticException();
      });
    } catch (ArithmeticException expected) {
      report("after it has thrown", "failing", Duration.ZERO);
    }

    run("quick", LONG, LONG, () -> {});
    report("within its least time", "quick", Duration.ZERO);

    // The lock has run out before the work begins, and the next run then keeps it for its least time.
    run("slow", Duration.ofNanos(1000), Duration.ZERO, () -> report("past its most time", "slow", LONG));
    report("after the late finish", "slow", Duration.ZERO);
  }

  private static void report(String situation, String job, Duration atLeast) {
    String[] outcome = {"skipped"};
    run(job, LONG, atLeast, () -> outcome[0] = "ran");
    System.out.println(situation + ": " + outcome[0]);
  }

  private static void run(String job, Duration atMost, Duration atLeast, Runnable work) {
    try {
      locks.run(job, atMost, atLeast, work);
    } catch (SQLException e) {
      throw new IllegalStateException(e);
    }
  }
}

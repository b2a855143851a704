import beehive.Beehive;
import beehive.ClusterLock;
import beehive.Hold;
import beehive.Job;
import beehive.JobOptions;
import beehive.LockLostException;
import beehive.LockOptions;
import beehive.Schedule;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.sql.Connection;
import java.sql.PreparedStatement;
import java.sql.SQLException;
import java.time.Duration;
import java.time.Instant;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import org.postgresql.ds.PGSimpleDataSource;

/** Drives the Java library by the scenario suite's lines. Each instance obeys one line. */
final class Driver {
  private static final String BARE_ACQUIRE =
      "SELECT beehive_acquire(?, 'bare', lease => '30 s', wait => '0')";
  private static final String BARE_RELEASE = "SELECT beehive_release(?, 'bare')";
  private static final int ROUND = 50;

  private static final PrintStream OUT = new PrintStream(System.out, true, StandardCharsets.UTF_8);
  private static final PGSimpleDataSource SOURCE = new PGSimpleDataSource();
  private static final Beehive HIVE = new Beehive(SOURCE);
  private static final Map<String, Driver> BY_ID = new ConcurrentHashMap<>();

  private final String verb;
  private final String id;
  private final List<String> words;
  private final Thread thread = new Thread(this::obey);
  private final CountDownLatch end = new CountDownLatch(1);
  private volatile Hold hold;
  private volatile boolean told;

  private Driver(List<String> line) {
    verb = line.get(0);
    id = line.get(1);
    words = line.subList(2, line.size());
  }

  public static void main(String[] args) throws IOException {
    SOURCE.setUrl(System.getenv("JDBC_URL"));
    BufferedReader in =
        new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    OUT.println("ready");
    for (String line = in.readLine(); line != null; line = in.readLine()) {
      new Driver(List.of(line.split(" "))).start();
    }
    Runtime.getRuntime().halt(0);
  }

  private void start() {
    Driver other = BY_ID.get(id);
    if (verb.equals("leave") && List.of("lock", "linger", "many", "turns").contains(other.verb)) {
      other.end.countDown();
    } else if (verb.equals("leave") || verb.equals("cancel")) {
      other.thread.interrupt();
    } else {
      if (!verb.equals("guard")) {
        BY_ID.put(id, this);
      }
      thread.start();
    }
  }

  private void say(String word, Object rest) {
    OUT.println((word + " " + id + " " + rest).replace('\n', ' ').strip());
  }

  private void obey() {
    try {
      switch (verb) {
        case "lock" -> lock();
        case "linger" -> linger();
        case "guard" -> guard();
        case "lead" -> lead();
        case "job" -> job();
        case "slow" -> slow();
        case "jobs" -> jobs();
        case "once" -> once();
        case "bench" -> bench();
        case "many" -> many();
        case "turns" -> turns();
        default -> throw new IllegalArgumentException(verb);
      }
    } catch (InterruptedException e) {
      say(verb.equals("lock") ? "cancelled" : "left", verb.equals("lock") ? "" : "ok");
    } catch (LockLostException e) {
      say(verb.equals("guard") ? "guarded" : "left", "lost");
    } catch (Exception e) {
      say("error", e);
    }
  }

  private Duration duration(int at) {
    return Duration.ofMillis(Long.parseLong(words.get(at)));
  }

  private static LockOptions mode(String mode) {
    if (mode.startsWith("permits=")) {
      return LockOptions.permits(Integer.parseInt(mode.split("=")[1]));
    }
    return Map.of("shared", LockOptions.shared(), "path", LockOptions.path())
        .getOrDefault(mode, LockOptions.exclusive());
  }

  private synchronized void onLoss(Hold lost) {
    if (!told) {
      told = true;
      say("lost", "");
    }
    end.countDown();
  }

  private void lock() throws InterruptedException {
    LockOptions options = mode(words.get(1)).lease(duration(2));
    ClusterLock lock = HIVE.getLockForName(words.get(0), options);
    if (words.get(3).equals("forever")) {
      lock.lockInterruptibly();
    } else if (!lock.tryLock(duration(3).toMillis(), TimeUnit.MILLISECONDS)) {
      say("refused", "");
      return;
    }
    try {
      hold = lock.hold();
      say("held", hold.token());
      hold.onLoss(() -> onLoss(hold));
      end.await();
    } finally {
      lock.unlock();
    }
    say("left", "ok");
  }

  private void linger() throws InterruptedException {
    try (Hold kept = HIVE.acquire(words.get(0), LockOptions.exclusive().lease(duration(1)))) {
      say("held", kept.token());
      kept.onLoss(() -> say("lost", ""));
      end.await();
    }
    say("left", "ok");
  }

  private void guard() throws SQLException {
    try (Connection connection = SOURCE.getConnection()) {
      connection.setAutoCommit(false);
      BY_ID.get(id).hold.guard(connection);
      connection.commit();
    }
    say("guarded", "ok");
  }

  private void lead() throws InterruptedException {
    HIVE.elect(
        words.get(0),
        LockOptions.exclusive().lease(duration(1)),
        elected -> {
          hold = elected;
          say("held", hold.token());
        },
        () -> {
          if (!hold.isHeld()) {
            say("lost", "");
          }
        });
  }

  private String schedule() {
    return String.join(" ", words.subList(verb.equals("jobs") ? 2 : 3, words.size()));
  }

  private JobOptions jobOptions() {
    return JobOptions.defaults().lease(duration(1)).backoff(Duration.ofMillis(200));
  }

  private void job() throws InterruptedException {
    HIVE.schedule(
        words.get(0),
        schedule(),
        jobOptions(),
        run -> {
          say("ran", run.attempt());
          if (run.attempt() <= Integer.parseInt(words.get(2))) {
            throw new IOException("planned failure");
          }
        });
  }

  private void slow() throws InterruptedException {
    HIVE.schedule(
        words.get(0),
        schedule(),
        words.get(2).equals("none") ? jobOptions() : jobOptions().timeout(duration(2)),
        run -> {
          say("ran", run.attempt());
          CountDownLatch lost = new CountDownLatch(1);
          run.hold().onLoss(lost::countDown);
          lost.await();
          say("lost", "");
        });
  }

  private void jobs() throws InterruptedException {
    List<Schedule> served = new ArrayList<>();
    try {
      for (int n = 0; n < Integer.parseInt(words.get(1)); n++) {
        String name = words.get(0) + n;
        served.add(HIVE.serve(name, schedule(), JobOptions.defaults(), run -> say("ran", name)));
      }
      say("serving", lastingThreads(2));
      end.await();
    } finally {
      served.forEach(Schedule::close);
    }
  }

  private void once() throws Exception {
    Job work =
        run -> {
          say("ran", run.attempt());
          if (words.get(3).equals("fail")) {
            throw new IOException("planned failure");
          } else if (words.get(3).equals("hang")) {
            end.await();
          }
        };
    Instant at = Instant.ofEpochMilli(Long.parseLong(words.get(1)));
    say("once", HIVE.once(words.get(0), at, JobOptions.defaults().lease(duration(2)), work));
  }

  private void bench() throws SQLException {
    ClusterLock lock = HIVE.getLockForName(words.get(0));
    long client = 0;
    long bare = 0;
    try (Connection connection = SOURCE.getConnection()) {
      for (int done = 0; done < Integer.parseInt(words.get(1)); done += ROUND) {
        long start = System.nanoTime();
        for (int n = 0; n < ROUND; n++) {
          lock.lock();
          lock.unlock();
        }
        long middle = System.nanoTime();
        for (int n = 0; n < ROUND; n++) {
          callBare(connection, BARE_ACQUIRE);
          callBare(connection, BARE_RELEASE);
        }
        client += middle - start;
        bare += System.nanoTime() - middle;
      }
    }
    say("timed", client / 1000 + " " + bare / 1000);
  }

  private void callBare(Connection connection, String sql) throws SQLException {
    try (PreparedStatement statement = connection.prepareStatement(sql)) {
      statement.setString(1, words.get(0));
      statement.executeQuery().next();
    }
  }

  private void turns() throws InterruptedException {
    List<Callable<Void>> workers = new ArrayList<>();
    for (int n = 0; n < Integer.parseInt(words.get(1)); n++) {
      String name = words.get(0) + n % Integer.parseInt(words.get(2));
      workers.add(() -> takeTurns(name));
    }
    ExecutorService pool = Executors.newCachedThreadPool();
    for (Future<Void> outcome : pool.invokeAll(workers)) {
      try {
        outcome.get();
      } catch (ExecutionException e) {
        throw new IllegalStateException(e.getCause());
      }
    }
    pool.shutdown();
    say("left", "ok");
  }

  private Void takeTurns(String name) throws InterruptedException {
    while (end.getCount() > 0) {
      Hold turn = HIVE.acquire(name, LockOptions.exclusive());
      Thread.sleep(1);
      turn.close();
    }
    return null;
  }

  private void many() throws InterruptedException {
    LockOptions options = LockOptions.exclusive().lease(duration(2)).onLoss(this::onLoss);
    List<Hold> holds = new ArrayList<>();
    for (int n = 0; n < Integer.parseInt(words.get(1)); n++) {
      holds.add(HIVE.acquire(words.get(0) + n, options));
    }
    say("holding", lastingThreads(1));
    end.await();
    holds.forEach(Hold::close);
    say("left", "ok");
  }

  /** Leaves out the thread that a round of renewals has while it lasts. */
  private static int lastingThreads(int expected) throws InterruptedException {
    List<Thread> threads = new ArrayList<>(Thread.getAllStackTraces().keySet());
    threads.removeIf(thread -> !thread.getName().startsWith("beehive"));
    for (int tries = 0; tries < 100 && threads.size() > expected; tries++) {
      Thread.sleep(20);
      threads.removeIf(thread -> !thread.isAlive());
    }
    return threads.size();
  }
}

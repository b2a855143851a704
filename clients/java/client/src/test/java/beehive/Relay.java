package beehive;

import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.atomic.AtomicInteger;
import org.postgresql.ds.PGSimpleDataSource;

/** Another address of the test's server, which can refuse connections or go silent. */
final class Relay implements AutoCloseable {
  final AtomicInteger visits = new AtomicInteger();
  volatile boolean refuses;
  volatile boolean isSilent;

  private final InetAddress loopback = InetAddress.getByName("127.0.0.1");
  private final ServerSocket listener = new ServerSocket(0, 50, loopback);
  private final ExecutorService threads = Executors.newCachedThreadPool();

  Relay() throws IOException {
    threads.submit((Callable<Void>) this::accept);
  }

  /** The test's database through the relay, and then through these other hosts. */
  PGSimpleDataSource source(String otherHosts) {
    PGSimpleDataSource source = new PGSimpleDataSource();
    String hosts = "//127.0.0.1:" + listener.getLocalPort() + otherHosts + "/";
    source.setUrl(System.getenv("BEEHIVE_TEST_SERVER").replaceFirst("//[^/]*/", hosts));
    source.setTargetServerType("primary");
    return source;
  }

  private Void accept() throws IOException {
    while (true) {
      Socket client = listener.accept();
      visits.incrementAndGet();
      if (refuses) {
        client.close();
      } else {
        Socket server = new Socket(loopback, Fixture.dataSource().getPortNumbers()[0]);
        threads.submit(() -> copy(client, server));
        threads.submit(() -> copy(server, client));
      }
    }
  }

  private Void copy(Socket from, Socket to) throws IOException {
    byte[] buffer = new byte[8192];
    for (int length; (length = from.getInputStream().read(buffer)) > 0; ) {
      to.getOutputStream().write(buffer, 0, isSilent ? 0 : length);
    }
    if (!isSilent) {
      to.close();
    }
    return null;
  }

  @Override
  public void close() throws IOException {
    listener.close();
    threads.shutdown();
  }
}

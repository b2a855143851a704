package beehive;

import java.sql.Connection;
import java.sql.SQLException;
import java.sql.Wrapper;
import javax.sql.DataSource;

/** What JDBC cannot say, said by reflection to pgJDBC and HikariCP. With others it does nothing. */
final class Vendors {
  private Vendors() {}

  /** The driver's own object for the connection, or null. */
  static Object session(Connection connection) {
    return invoke(unwrap(connection, "org.postgresql.core.BaseConnection"), "getQueryExecutor");
  }

  /** Has the driver try its other hosts first for a while, as after a connection that timed out. */
  static void avoidHost(Object session) {
    Object host = invoke(session, "getHostSpec");
    if (host == null) {
      return;
    }
    try {
      ClassLoader loader = host.getClass().getClassLoader();
      Class<?> status = loader.loadClass("org.postgresql.hostchooser.HostStatus");
      loader
          .loadClass("org.postgresql.hostchooser.GlobalHostStatusTracker")
          .getMethod("reportHostStatus", host.getClass(), status)
          .invoke(null, host, status.getField("ConnectFail").get(null));
    } catch (ReflectiveOperationException | RuntimeException error) {
      Threads.LOG.log(System.Logger.Level.DEBUG, "could not report a silent host", error);
    }
  }

  /** Has the pool replace its connections, each of which it would otherwise test for seconds. */
  static void refreshPool(DataSource source) {
    Object pool = unwrap(source, "com.zaxxer.hikari.HikariDataSource");
    invoke(invoke(pool, "getHikariPoolMXBean"), "softEvictConnections");
  }

  /** Null if the target is null, lacks the method, or fails. */
  static Object invoke(Object target, String method) {
    try {
      return target == null ? null : target.getClass().getMethod(method).invoke(target);
    } catch (ReflectiveOperationException | RuntimeException error) {
      Threads.LOG.log(System.Logger.Level.DEBUG, "could not call " + method, error);
      return null;
    }
  }

  private static Object unwrap(Wrapper wrapper, String type) {
    for (Class<?> neighbour : new Class<?>[] {wrapper.getClass(), Vendors.class}) {
      try {
        return wrapper.unwrap(Class.forName(type, false, neighbour.getClassLoader()));
      } catch (ClassNotFoundException | SQLException | RuntimeException error) {
        Threads.LOG.log(System.Logger.Level.TRACE, "found no " + type);
      }
    }
    return null;
  }
}

package beehive;

import java.sql.SQLException;
import java.util.List;

/** Which of the server's errors are worth another try. */
final class SqlStates {
  static final String NOT_THE_HOLDER = "55000";
  static final String ROW_IS_BUSY = "55P03";

  // Connection failures, exhausted resources, shutdowns, a standby, an upgrade under way, and
  // conflicts with another transaction.
  private static final List<String> TRANSIENT =
      List.of("08", "53", "57", "25006", "42P16", ROW_IS_BUSY, "40001", "40P01");

  private SqlStates() {}

  /** Whether the same call may succeed later, perhaps on a new connection. */
  static boolean isTransient(SQLException error) {
    String state = error.getSQLState();
    return state == null || TRANSIENT.stream().anyMatch(state::startsWith);
  }
}

package beehive;

import java.sql.SQLException;
import java.util.regex.Pattern;

/** Which errors are worth another try. */
final class SqlStates {
  static final String NOT_THE_HOLDER = "55000";

  // Connection failures, exhausted resources, shutdowns, a standby, and an upgrade under way.
  private static final Pattern OF_THE_SERVER = Pattern.compile("(08|53|57P).*|25006|42P16");
  // A cancel, and conflicts with another transaction.
  private static final Pattern OF_THE_CALL = Pattern.compile("57014|55P03|40001|40P01");
  // Mistakes in the settings that the driver or PgBouncer reports as a connection failure.
  private static final Pattern MISTAKE =
      Pattern.compile("authentication|no such (database|user)|No suitable driver|support SSL");
  private static final Pattern PASSWORD = Pattern.compile("(?i)(?<=password=).+|(?<=:)\\S+(?=@)");

  private SqlStates() {}

  /** Whether the same call may succeed later, perhaps on a new connection. */
  static boolean isTransient(SQLException error) {
    return needsNewConnection(error) || OF_THE_CALL.matcher(error.getSQLState()).matches();
  }

  static boolean needsNewConnection(SQLException error) {
    return error.getSQLState() == null || OF_THE_SERVER.matcher(error.getSQLState()).matches();
  }

  /** A DataSource's failure, without the causes if one of them quotes a URL with its password. */
  static SQLException ofConnecting(Exception thrown, boolean hasConnected) {
    String state = null;
    boolean isSecret = false;
    for (Throwable cause = thrown; cause != null; cause = cause.getCause()) {
      state = state == null && cause instanceof SQLException sql ? sql.getSQLState() : state;
      isSecret |= PASSWORD.matcher(cause.toString()).find();
    }
    String message = thrown instanceof SQLException ? "" + thrown.getMessage() : thrown.toString();
    boolean isMistake =
        state == null
            ? thrown instanceof RuntimeException
            : state.startsWith("08") && MISTAKE.matcher(message).find();
    return new SQLException(
        PASSWORD.matcher(message).replaceAll("***"),
        isMistake && !hasConnected ? "28000" : state,
        isSecret ? null : thrown);
  }
}

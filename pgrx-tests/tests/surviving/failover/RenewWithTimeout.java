import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.PreparedStatement;
import java.sql.SQLException;

/** Renews node a's hold of x under a query timeout, and prints "renewed" or the SQLSTATE. */
class RenewWithTimeout {
  private static final String CANCELLED_BEFORE_THE_COMMIT = "57014";

  public static void main(String[] args) throws SQLException {
    try (Connection connection = DriverManager.getConnection(args[0])) {
      String outcome;
      do {
        outcome = renew(connection);
      } while (outcome.equals(CANCELLED_BEFORE_THE_COMMIT));
      System.out.println(outcome);
    }
  }

  private static String renew(Connection connection) {
    try (PreparedStatement renew = connection.prepareStatement("SELECT beehive_renew('x', 'a')")) {
      renew.setQueryTimeout(1);
      renew.execute();
      return "renewed";
    } catch (SQLException error) {
      return error.getSQLState();
    }
  }
}

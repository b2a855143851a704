package beehive;

/** A call failed in a way that another try would not cure. The cause is the driver's exception. */
public class BeehiveException extends RuntimeException {
  private static final long serialVersionUID = 1;

  BeehiveException(String message, Throwable cause) {
    super(message, cause);
  }
}

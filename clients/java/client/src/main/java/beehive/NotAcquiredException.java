package beehive;

/** The wait ended without the lock. If the server was unreachable, the cause says why. */
public final class NotAcquiredException extends BeehiveException {
  private static final long serialVersionUID = 1;

  NotAcquiredException(String name, Throwable cause) {
    super("did not get the lock \"" + name + "\"", cause);
  }
}

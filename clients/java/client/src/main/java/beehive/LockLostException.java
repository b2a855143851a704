package beehive;

/** The lock was taken away, or could not be renewed in time. Another holder may have it. */
public final class LockLostException extends BeehiveException {
  private static final long serialVersionUID = 1;

  LockLostException(String name, String reason, Throwable cause) {
    super("lost the lock \"" + name + "\": " + reason, cause);
  }
}

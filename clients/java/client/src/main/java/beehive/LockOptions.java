package beehive;

import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Objects;
import java.util.function.Consumer;

/** How to hold a lock. It is immutable: each method returns a changed copy. */
public final class LockOptions {
  final Mode mode;
  final long lease;
  final Consumer<Hold> onLoss;
  private final String description;
  private final String metadata;

  record Mode(boolean shared, Integer permits, boolean path) {}

  private LockOptions(Mode mode) {
    this(mode, Time.DEFAULT_LEASE, null, null, null);
  }

  private LockOptions(
      Mode mode, long lease, Consumer<Hold> onLoss, String description, String metadata) {
    this.mode = mode;
    this.lease = lease;
    this.onLoss = onLoss;
    this.description = description;
    this.metadata = metadata;
  }

  /** As the only holder. */
  public static LockOptions exclusive() {
    return new LockOptions(new Mode(false, null, false));
  }

  /** Beside other shared holders. */
  public static LockOptions shared() {
    return new LockOptions(new Mode(true, null, false));
  }

  /** As one of at most this many holders. */
  public static LockOptions permits(int permits) {
    return new LockOptions(new Mode(true, permits, false));
  }

  /** Also excluding the names above and below this one, as split at each slash. */
  public static LockOptions path() {
    return new LockOptions(new Mode(false, null, true));
  }

  /** How long the lock outlives a holder that has died. 30 seconds by default. */
  public LockOptions lease(Duration lease) {
    return new LockOptions(mode, Time.lease(lease), onLoss, description, metadata);
  }

  /** A callback for the loss of each hold, which runs on a thread of its own. */
  public LockOptions onLoss(Consumer<Hold> callback) {
    return new LockOptions(mode, lease, Objects.requireNonNull(callback), description, metadata);
  }

  /** Text for whoever looks at the lock. */
  public LockOptions description(String text) {
    return new LockOptions(mode, lease, onLoss, text, metadata);
  }

  /** JSON for whoever looks at the lock, such as the leader's address. */
  public LockOptions metadata(String json) {
    if (mode.path()) {
      throw new IllegalArgumentException("a path cannot have metadata");
    }
    return new LockOptions(mode, lease, onLoss, description, json);
  }

  /** The parameters of the statements that acquire and request. */
  List<Object> parameters(Holder holder) {
    List<Object> parameters = new ArrayList<>(holder.parameters());
    parameters.addAll(Arrays.asList(Time.interval(lease), description));
    if (!mode.path()) {
      parameters.addAll(Arrays.asList(mode.shared(), mode.permits(), metadata));
    }
    return parameters;
  }
}

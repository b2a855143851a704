package beehive;

/** The work of a scheduled job. */
@FunctionalInterface
public interface Job {
  /** Makes one attempt. Whatever it throws is recorded as the attempt's failure. */
  void run(Run run) throws Exception;
}

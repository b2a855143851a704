package beehive;

import java.util.Arrays;
import java.util.List;

/** One acquisition as the server knows it. A job's has no thread. */
record Holder(String name, String node, String thread) {
  List<Object> parameters() {
    return Arrays.asList(name, node, thread);
  }
}

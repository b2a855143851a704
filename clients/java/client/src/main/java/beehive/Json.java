package beehive;

import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;

/** Reads what PostgreSQL prints for a jsonb value: maps, lists, null, and the rest as text. */
final class Json {
  private final String text;
  private int at;

  private Json(String text) {
    this.text = text;
  }

  static Object parse(String text) {
    return new Json(text).value();
  }

  private Object value() {
    if (skip("{")) {
      Map<Object, Object> map = new HashMap<>();
      while (!skip("}")) {
        map.put(value(), value());
      }
      return map;
    } else if (skip("[")) {
      List<Object> list = new ArrayList<>();
      while (!skip("]")) {
        list.add(value());
      }
      return list;
    } else if (skip("null")) {
      return null;
    }
    String ends = skip("\"") ? "\"" : ",]}";
    StringBuilder word = new StringBuilder();
    while (ends.indexOf(text.charAt(at)) < 0) {
      char next = text.charAt(at++);
      word.append(next == '\\' ? escaped(text.charAt(at++)) : next);
    }
    at += text.charAt(at) == '"' ? 1 : 0;
    return word.toString();
  }

  private char escaped(char letter) {
    return letter == 'u'
        ? (char) Integer.parseInt(text, at, at += 4, 16)
        : ("\b\f\n\r\t" + letter).charAt(("bfnrt" + letter).indexOf(letter));
  }

  /** Passes over separators, and then over the word if it is next. */
  private boolean skip(String word) {
    while (" ,:".indexOf(text.charAt(at)) >= 0) {
      at++;
    }
    boolean found = text.startsWith(word, at);
    at += found ? word.length() : 0;
    return found;
  }
}

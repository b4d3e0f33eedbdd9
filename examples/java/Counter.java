// Counters on the JDK's own server. POST /counters/<name> adds one, and GET reads it.
//   tenure serve --port 8080 --key '/counters/:key' --serial -- java Counter.java
import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.util.concurrent.Executors;
import java.util.regex.Pattern;

public class Counter {
  static final HttpClient CLIENT = HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).build();
  /** The JDK has no JSON parser, and one number does not call for a library. */
  static final Pattern COUNT = Pattern.compile("\"count\":(\\d+)");

  /** The key is percent-encoded and the token is a number, so both can go into JSON as they are. */
  static String tenure(String call, HttpExchange exchange, String fields) throws IOException {
    var headers = exchange.getRequestHeaders();
    var body = "{\"key\":\"%s\",\"token\":%s,%s}"
        .formatted(headers.getFirst("Tenure-Key"), headers.getFirst("Tenure-Token"), fields);
    var request = HttpRequest.newBuilder(URI.create(System.getenv("TENURE_LOCAL") + "/" + call))
        .POST(HttpRequest.BodyPublishers.ofString(body)).build();
    var reply = CLIENT.sendAsync(request, HttpResponse.BodyHandlers.ofString()).join();
    if (reply.statusCode() != 200) throw new IOException(reply.body());
    return reply.body();
  }

  /** With --serial, no other request for this counter comes between the read and the write. */
  static void handle(HttpExchange exchange) throws IOException {
    try (exchange) {
      if (!exchange.getRequestHeaders().containsKey("Tenure-Key")) {
        exchange.sendResponseHeaders(404, -1);
        return;
      }
      var stored = COUNT.matcher(tenure("read", exchange, "\"names\":[\"count\"]"));
      long count = stored.find() ? Long.parseLong(stored.group(1)) : 0;
      if (exchange.getRequestMethod().equals("POST")) tenure("write", exchange, "\"set\":{\"count\":" + ++count + "}");
      byte[] reply = (count + "\n").getBytes();
      exchange.sendResponseHeaders(200, reply.length); // The client hears nothing until the count is stored.
      exchange.getResponseBody().write(reply);
    }
  }

  public static void main(String[] arguments) throws IOException {
    System.setProperty("sun.net.httpserver.nodelay", "true");
    var server = HttpServer.create(new InetSocketAddress("127.0.0.1", Integer.parseInt(System.getenv("PORT"))), 0);
    server.createContext("/counters/", Counter::handle);
    server.setExecutor(Executors.newCachedThreadPool());
    server.start();
  }
}

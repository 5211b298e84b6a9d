import java.io.File;
import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.nio.file.Files;
import java.nio.file.Path;

/** MIT's KDC for the realm WARMSET.TEST, with its files in the current directory. */
final class TestKdc {
  static final String REALM = "WARMSET.TEST";
  static final Path CONFIG = Path.of("krb5.conf").toAbsolutePath();

  private final InetAddress address;
  private final int port;
  private Process process;

  TestKdc(String host) throws Exception {
    address = InetAddress.getByName(host);
    try (ServerSocket probe = new ServerSocket(0, 1, address)) {
      port = probe.getLocalPort();
    }
    Files.writeString(CONFIG, """
        [libdefaults]
          default_realm = %1$s
          dns_lookup_kdc = false
          dns_canonicalize_hostname = false
          qualify_shortname = ""
          udp_preference_limit = 1
        [realms]
          %1$s = {
            kdc = %2$s:%3$d
            kdc_listen = %2$s:%3$d
            kdc_tcp_listen = %2$s:%3$d
            database_name = %4$s/principals
            key_stash_file = %4$s/stash
          }
        [logging]
          default = FILE:%4$s/kdc.log
        """.formatted(REALM, host, port, CONFIG.getParent()));
    run("kdb5_util", "create", "-s", "-P", Long.toHexString(System.nanoTime()));
  }

  /** Makes a principal whose tickets last `seconds`, and returns the path of its keytab. */
  String add(String name, int seconds) throws Exception {
    String keytab = new File(name.replace('/', '_') + ".keytab").getAbsolutePath();
    run("kadmin.local", "addprinc", "-randkey", "-maxlife", seconds + " seconds", name);
    run("kadmin.local", "ktadd", "-k", keytab, name);
    return keytab;
  }

  long ticketsOf(String name) throws IOException {
    return Files.readAllLines(Path.of("kdc.log")).stream()
        .filter(line -> line.matches(".*TGS_REQ.*ISSUE.* " + name + "@.*"))
        .count();
  }

  /** Returns when it listens. It dies with the calling thread. */
  void start() throws Exception {
    process = spawn("setpriv", "--pdeathsig", "KILL", "krb5kdc", "-n");
    while (process.isAlive()) {
      try {
        new Socket(address, port).close();
        return;
      } catch (IOException notYet) {
        Thread.sleep(10);
      }
    }
    throw new IOException("the KDC exited; see kdc.log");
  }

  void stop() throws InterruptedException {
    process.destroyForcibly().waitFor();
  }

  private static void run(String... command) throws Exception {
    if (spawn(command).waitFor() != 0) {
      throw new IOException(String.join(" ", command) + " failed; see kdc.log");
    }
  }

  private static Process spawn(String... command) throws IOException {
    ProcessBuilder builder = new ProcessBuilder(command).redirectErrorStream(true);
    builder.redirectOutput(ProcessBuilder.Redirect.appendTo(new File("kdc.log")));
    builder.environment().put("KRB5_CONFIG", CONFIG.toString());
    builder.environment().put("KRB5_KDC_PROFILE", CONFIG.toString());
    return builder.start();
  }
}

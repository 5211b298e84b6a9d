import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.File;
import java.io.InputStreamReader;
import java.io.OutputStream;
import java.io.PrintStream;
import java.net.URLDecoder;
import java.nio.file.Files;
import java.util.Arrays;
import java.util.List;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.permission.FsPermission;
import org.apache.hadoop.hdfs.MiniDFSCluster;
import org.apache.hadoop.hdfs.MiniDFSNNTopology;
import org.apache.hadoop.hdfs.server.namenode.EditLogFileOutputStream;
import org.apache.hadoop.security.UserGroupInformation;

/**
 * Two NameNodes and a DataNode, whose web ports are on a given address; with Kerberos, a KDC too.
 *
 * <p>It prints "ok URL URL" for the NameNodes, the active one first. Then it takes one command a
 * line, as percent-encoded words, and replies to each with "ok RESULT" or "error CAUSE". Files are
 * written by Hadoop's own protocol, so a name that WebHDFS would garble is stored correctly.
 */
public final class TestHdfs {
  private static final String SERVICE = "test";
  private static final int DAY = 86_400;

  private final String address;
  private final MiniDFSCluster cluster;
  private TestKdc kdc;
  private int active = 0;

  public static void main(String[] args) {
    PrintStream replies = System.out;
    System.setOut(System.err);
    try {
      TestHdfs hdfs = new TestHdfs(args[0], args[1].equals("kerberos"));
      replies.println("ok " + hdfs.url(0) + " " + hdfs.url(1));
      BufferedReader commands = new BufferedReader(new InputStreamReader(System.in, UTF_8));
      for (String line; (line = commands.readLine()) != null; ) {
        replies.println(hdfs.reply(line));
      }
    } catch (Throwable error) {
      error.printStackTrace();
    }
    Runtime.getRuntime().halt(0);
  }

  private TestHdfs(String address, boolean kerberos) throws Exception {
    this.address = address;
    Configuration conf = new Configuration();
    conf.set("dfs.namenode.http-bind-host", address);
    conf.set("dfs.datanode.hostname", address);
    conf.set("dfs.datanode.http.address", address + ":0");
    conf.set("dfs.datanode.address", "127.0.0.1:0");
    conf.set("dfs.datanode.ipc.address", "127.0.0.1:0");
    conf.set("dfs.namenode.datanode.registration.ip-hostname-check", "false");
    conf.set("dfs.client.failover.proxy.provider." + SERVICE,
        "org.apache.hadoop.hdfs.server.namenode.ha.ConfiguredFailoverProxyProvider");
    conf.setInt("dfs.ls.limit", 100); // So that a small directory takes several batches.
    conf.setInt("dfs.blocksize", 4 << 20);
    conf.setInt("dfs.heartbeat.interval", 1);
    conf.setInt("dfs.client.failover.sleep.base.millis", 20);
    conf.setInt("dfs.namenode.file.close.num-committed-allowed", 1);
    if (kerberos) secure(conf);

    EditLogFileOutputStream.setShouldSkipFsyncForTesting(true);
    MiniDFSNNTopology topology = new MiniDFSNNTopology().addNameservice(
        new MiniDFSNNTopology.NSConf(SERVICE)
            .addNN(new MiniDFSNNTopology.NNConf("a"))
            .addNN(new MiniDFSNNTopology.NNConf("b")));
    cluster = new MiniDFSCluster.Builder(conf, new File("data").getAbsoluteFile())
        .nnTopology(topology)
        .checkDataNodeAddrConfig(true)
        .checkDataNodeHostConfig(true)
        .build();
    cluster.transitionToActive(active);
  }

  private void secure(Configuration conf) throws Exception {
    kdc = new TestKdc(address);
    String server = "hdfs/localhost@" + TestKdc.REALM;
    String serverKeytab = kdc.add(server, DAY);
    String web = "HTTP/" + address + "@" + TestKdc.REALM;
    String webKeytab = kdc.add(web, DAY);
    kdc.start();

    System.setProperty("java.security.krb5.conf", TestKdc.CONFIG.toString());
    conf.set("hadoop.security.authentication", "kerberos");
    for (String role : List.of("namenode", "datanode")) {
      conf.set("dfs." + role + ".kerberos.principal", server);
      conf.set("dfs." + role + ".keytab.file", serverKeytab);
    }
    conf.set("hadoop.http.authentication.type", "kerberos");
    for (String prefix : List.of("dfs.web", "hadoop.http")) {
      conf.set(prefix + ".authentication.kerberos.principal", web);
      conf.set(prefix + ".authentication.kerberos.keytab", webKeytab);
    }
    conf.setBoolean("dfs.block.access.token.enable", true);
    conf.set("dfs.data.transfer.protection", "authentication");
    conf.setBoolean("ignore.secure.ports.for.testing", true);
    UserGroupInformation.setConfiguration(conf);
  }

  private String url(int nameNode) {
    return "http://" + address + ":" + cluster.getNameNode(nameNode).getHttpAddress().getPort();
  }

  private String reply(String line) {
    try {
      return "ok " + execute(Arrays.stream(line.split(" "))
          .map(word -> URLDecoder.decode(word, UTF_8))
          .toArray(String[]::new));
    } catch (Exception error) {
      error.printStackTrace();
      return "error " + error.toString().replace('\n', ' ');
    }
  }

  private String execute(String[] words) throws Exception {
    switch (words[0]) {
      case "put" -> put(new File(words[1]), words[2]); // A local file or directory, and where to.
      case "delete" -> files().delete(path(words[1]), true);
      case "reserve" -> { // Gives one user exclusive access to a path.
        files().setOwner(path(words[1]), words[2], null);
        files().setPermission(path(words[1]), new FsPermission((short) 0700));
      }
      case "failover" -> { // The active NameNode becomes the standby.
        cluster.transitionToStandby(active);
        active = 1 - active;
        cluster.transitionToActive(active);
      }
      case "principal" -> { // Takes a name and a ticket lifetime in seconds. Returns the keytab.
        return kdc.add(words[1], Integer.parseInt(words[2]));
      }
      case "tokens" -> { // How many delegation tokens the NameNode holds.
        return Long.toString(cluster.getNamesystem(active).getCurrentTokensCount());
      }
      case "tickets" -> { // How many service tickets a principal has been given.
        return Long.toString(kdc.ticketsOf(words[1]));
      }
      case "stop-kdc" -> kdc.stop();
      case "start-kdc" -> kdc.start();
      default -> throw new IllegalArgumentException("there is no command " + words[0]);
    }
    return "";
  }

  private void put(File local, String target) throws Exception {
    if (local.isDirectory()) {
      files().mkdirs(path(target));
      for (File child : local.listFiles()) put(child, target + "/" + child.getName());
      return;
    }
    try (OutputStream out = files().create(path(target))) {
      Files.copy(local.toPath(), out);
    }
  }

  private FileSystem files() throws Exception {
    return cluster.getFileSystem(active);
  }

  private static Path path(String text) {
    return new Path(null, null, text);
  }
}

import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.hdfs.HdfsConfiguration;
import org.apache.hadoop.hdfs.server.datanode.DataNode;
import org.apache.hadoop.hdfs.server.namenode.NameNode;
import org.apache.hadoop.metrics2.lib.DefaultMetricsSystem;

/** Hadoop's NameNode and DataNode in one JVM, set up by the core-site.xml on the class path. */
public class OneNodeHdfs {
    public static void main(String[] arguments) throws Exception {
        Thread.currentThread().setUncaughtExceptionHandler((thread, error) -> {
            error.printStackTrace();
            Runtime.getRuntime().halt(1);
        });
        DefaultMetricsSystem.setMiniClusterMode(true);
        Configuration settings = new HdfsConfiguration();
        NameNode.format(settings);
        NameNode names = NameNode.createNameNode(new String[0], settings);
        DataNode.createDataNode(new String[0], settings);
        while (names.getNamesystem().getCapacityRemaining() == 0) {
            Thread.sleep(50);
        }
        System.out.println("HDFS is ready");
        names.join();
    }
}

import java.io.*;
import java.math.BigDecimal;
import java.net.URI;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.*;

import org.apache.carbondata.core.datastore.impl.FileFactory;
import org.apache.carbondata.core.indexstore.BlockletDetailInfo;
import org.apache.carbondata.core.metadata.ColumnarFormatVersion;
import org.apache.carbondata.core.metadata.schema.table.CarbonTable;
import org.apache.carbondata.core.metadata.schema.table.column.CarbonColumn;
import org.apache.carbondata.core.metadata.schema.table.column.CarbonDimension;
import org.apache.carbondata.core.reader.CarbonFooterReaderV3;
import org.apache.carbondata.core.statusmanager.FileFormat;
import org.apache.carbondata.format.BlockletInfo3;
import org.apache.carbondata.hadoop.CarbonInputSplit;
import org.apache.carbondata.hadoop.api.CarbonFileInputFormat;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.*;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.permission.FsPermission;
import org.apache.hadoop.mapreduce.RecordReader;
import org.apache.hadoop.mapreduce.TaskAttemptID;
import org.apache.hadoop.mapreduce.task.TaskAttemptContextImpl;
import org.apache.hadoop.util.Progressable;
import org.apache.log4j.AppenderSkeleton;
import org.apache.log4j.Level;
import org.apache.log4j.Logger;
import org.apache.log4j.spi.LoggingEvent;

/**
 * Serves jvm.py over stdin and stdout, one request at a time, until stdin ends.
 *
 * <p>A request is a file's size, then DESCRIBE, or a blocklet's number and the names of some columns. The answer
 * is a run of frames: a tag, a length, and that many bytes. The JVM opens no file itself. It asks for ranges with
 * FETCH frames, so every store works, and no credentials come here.
 */
public class CarbonBridge {
  static final int DESCRIBE = -1;
  static final char FETCH = 'F', VALUE = 'V', ERROR = 'E', DONE = '.';

  static final DataInputStream in = new DataInputStream(new BufferedInputStream(System.in));
  static final DataOutputStream out =
      new DataOutputStream(new BufferedOutputStream(new FileOutputStream(FileDescriptor.out)));

  static String path;
  static long size;

  public static void main(String[] arguments) throws Exception {
    System.setOut(System.err);
    Logger.getRootLogger().removeAllAppenders();
    Logger.getRootLogger().setLevel(Level.ERROR);
    Logger.getRootLogger().addAppender(new LoggedError());
    // The SDK sends only a few schemes through Hadoop, and this one names no server.
    Configuration settings = FileFactory.getConfiguration();
    settings.setClass("fs.viewfs.impl", OneFile.class, FileSystem.class);
    FileSystem.get(OneFile.ROOT, settings);
    CarbonBridge.class.getDeclaredClasses(); // loads them, so that their files can be deleted
    out.writeBytes("\nready\n");
    out.flush();
    try {
      for (long request = 0; ; request++) {
        serve(request, settings);
      }
    } catch (IOException parentHasGone) {
      Runtime.getRuntime().halt(0);
    }
  }

  static void serve(long request, Configuration settings) throws IOException {
    size = in.readLong();
    int blocklet = in.readInt();
    String[] names = new String[in.readInt()];
    for (int i = 0; i < names.length; i++) {
      names[i] = new String(receive(), StandardCharsets.UTF_8);
    }
    // The SDK parses a file's name, and caches by its path.
    String folder = OneFile.ROOT + Long.toString(request);
    path = folder + "/part-0-0_batchno0-0-null-0.carbondata";
    LoggedError.first = null;
    try {
      CarbonTable table = CarbonTable.buildTable(folder, "files", settings);
      if (blocklet == DESCRIBE) {
        describe(table);
      } else {
        read(table, blocklet, names, new Configuration(settings));
      }
      if (LoggedError.first != null) {
        throw LoggedError.first;
      }
      send(DONE, new byte[0]);
    } catch (Throwable error) {
      error.printStackTrace();
      while (error.getCause() != null) {
        error = error.getCause();
      }
      send(ERROR, error.toString().getBytes(StandardCharsets.UTF_8));
    }
  }

  static synchronized void send(char tag, byte[] content) throws IOException {
    out.writeByte(tag);
    out.writeInt(content.length);
    out.write(content);
    out.flush();
  }

  static void sendText(Object value) throws IOException {
    send(VALUE, value.toString().getBytes(StandardCharsets.UTF_8));
  }

  static byte[] receive() throws IOException {
    byte[] content = new byte[in.readInt()];
    in.readFully(content);
    return content;
  }

  static synchronized byte[] fetch(long start, long end) throws IOException {
    if (start < 0 || start >= size) {
      throw new EOFException("an offset points outside the file");
    }
    send(FETCH, ByteBuffer.allocate(16).putLong(start).putLong(Math.min(end, size)).array());
    return receive();
  }

  static long footerOffset() throws IOException {
    long offset = ByteBuffer.wrap(fetch(size - 8, size)).getLong();
    if (offset <= 0 || offset >= size) {
      throw new EOFException("it doesn't end with the offset of a footer");
    }
    return offset;
  }

  /** Sends the rows and the bytes of each blocklet, and then the columns. */
  static void describe(CarbonTable table) throws IOException {
    List<Integer> rows = new ArrayList<>();
    List<Long> bytes = new ArrayList<>();
    for (BlockletInfo3 blocklet :
        new CarbonFooterReaderV3(path, footerOffset()).readFooterVersion3().blocklet_info_list3) {
      rows.add(blocklet.num_rows);
      // The measures are stored last, and this is where they end.
      bytes.add(blocklet.measure_offsets - blocklet.column_data_chunks_offsets.get(0));
    }
    sendText(rows);
    sendText(bytes);
    for (CarbonColumn column : table.getCreateOrderColumn()) {
      new Column(column).sendType();
    }
  }

  static void read(CarbonTable table, int blocklet, String[] names, Configuration settings) throws Exception {
    CarbonFileInputFormat<Object[]> format = new CarbonFileInputFormat<>();
    CarbonFileInputFormat.setTableInfo(settings, table.getTableInfo());
    CarbonFileInputFormat.setTablePath(settings, table.getTablePath());
    CarbonFileInputFormat.setTableName(settings, table.getTableName());
    CarbonFileInputFormat.setDatabaseName(settings, table.getDatabaseName());
    CarbonFileInputFormat.setColumnProjection(settings, names);

    BlockletDetailInfo detail = new BlockletDetailInfo();
    detail.setBlockletId((short) blocklet);
    detail.setBlockSize(size);
    detail.setBlockFooterOffset(footerOffset());
    detail.setVersionNumber(ColumnarFormatVersion.V3.number());
    detail.setUseMinMaxForPruning(false);
    CarbonInputSplit split = new CarbonInputSplit("null", path, 0, size, new String[0], FileFormat.COLUMNAR_V3);
    split.setVersion(ColumnarFormatVersion.V3);
    split.setDetailInfo(detail);

    Column[] columns = new Column[names.length];
    Arrays.setAll(columns, i -> new Column(table.getColumnByName(names[i])));
    TaskAttemptContextImpl task = new TaskAttemptContextImpl(settings, new TaskAttemptID());
    try (RecordReader<Void, Object[]> reader = format.createRecordReader(split, task)) {
      reader.initialize(split, task);
      while (reader.nextKeyValue()) {
        Object[] row = reader.getCurrentValue();
        for (int i = 0; i < columns.length; i++) {
          columns[i].add(row[i]);
        }
      }
    }
    for (Column column : columns) {
      column.sendValues();
    }
  }

  /** Gathers a column as columns.py takes it: a byte a value for null or not, a long a value, and any content. */
  static class Column {
    final CarbonColumn stored;
    final String type;
    final List<Column> children = new ArrayList<>();
    final ByteArrayOutputStream valid = new ByteArrayOutputStream();
    final ByteArrayOutputStream numbers = new ByteArrayOutputStream();
    final ByteArrayOutputStream content = new ByteArrayOutputStream();
    final DataOutputStream longs = new DataOutputStream(numbers);

    Column(CarbonColumn column) {
      stored = column;
      type = column.getDataType().getName().toUpperCase(Locale.ROOT);
      if (column.isComplex()) {
        ((CarbonDimension) column).getListOfChildDimensions().forEach(child -> children.add(new Column(child)));
      }
    }

    void add(Object value) throws IOException {
      valid.write(value == null ? 0 : 1);
      if (type.equals("STRUCT")) {
        longs.writeLong(0);
        for (int i = 0; i < children.size(); i++) {
          children.get(i).add(value == null ? null : ((Object[]) value)[i]);
        }
      } else if (value == null) {
        longs.writeLong(0);
      } else if (type.equals("ARRAY")) {
        longs.writeLong(((Object[]) value).length);
        for (Object element : (Object[]) value) {
          children.get(0).add(element);
        }
      } else if (type.equals("MAP")) {
        // The SDK gives a map as two arrays, although its type describes a list of pairs.
        Object[] keys = (Object[]) ((Object[]) value)[0], items = (Object[]) ((Object[]) value)[1];
        longs.writeLong(keys.length);
        for (int i = 0; i < keys.length; i++) {
          children.get(0).add(new Object[] {keys[i], items[i]});
        }
      } else if (type.equals("FLOAT") || type.equals("DOUBLE")) {
        longs.writeDouble(((Number) value).doubleValue());
      } else if (type.equals("DECIMAL")) {
        addContent(((BigDecimal) value).toPlainString().getBytes(StandardCharsets.UTF_8));
      } else if (type.equals("STRING") || type.equals("VARCHAR")) {
        addContent(((String) value).getBytes(StandardCharsets.UTF_8));
      } else if (type.equals("BINARY")) {
        addContent((byte[]) value);
      } else if (type.equals("BOOLEAN")) {
        longs.writeLong((Boolean) value ? 1 : 0);
      } else {
        longs.writeLong(((Number) value).longValue());
      }
    }

    void addContent(byte[] bytes) throws IOException {
      longs.writeLong(bytes.length);
      content.write(bytes);
    }

    void sendType() throws IOException {
      sendText(stored.getColName());
      sendText(type);
      sendText(Arrays.asList(stored.getColumnSchema().getPrecision(), stored.getColumnSchema().getScale(), children.size()));
      for (Column child : children) {
        child.sendType();
      }
    }

    void sendValues() throws IOException {
      send(VALUE, valid.toByteArray());
      send(VALUE, numbers.toByteArray());
      send(VALUE, content.toByteArray());
      for (Column child : children) {
        child.sendValues();
      }
    }
  }

  /** When the SDK fails to convert a value, it logs that and hands out a null. This makes it fail the request. */
  static class LoggedError extends AppenderSkeleton {
    static volatile Throwable first;

    protected void append(LoggingEvent event) {
      if (first == null) {
        first = new IOException(event.getRenderedMessage());
      }
    }

    public void close() {}

    public boolean requiresLayout() {
      return false;
    }
  }

  /** A read-only file system that holds only the file of the present request. */
  public static class OneFile extends FileSystem {
    static final URI ROOT = URI.create("viewfs://files/");

    public URI getUri() {
      return ROOT;
    }

    public FileStatus getFileStatus(Path file) {
      boolean isFolder = !file.getName().endsWith(".carbondata");
      long modified = 1; // the SDK overlooks a file of time 0
      return new FileStatus(isFolder ? 0 : size, isFolder, 1, size, modified, file);
    }

    public FileStatus[] listStatus(Path folder) {
      return new FileStatus[] {getFileStatus(new Path(path))};
    }

    public FSDataInputStream open(Path file, int bufferSize) {
      return new FSDataInputStream(new FetchedStream());
    }

    public Path getWorkingDirectory() {
      return new Path(ROOT);
    }

    public void setWorkingDirectory(Path folder) {}

    public FSDataOutputStream create(
        Path file, FsPermission mode, boolean overwrite, int buffer, short copies, long block, Progressable progress) {
      throw new UnsupportedOperationException();
    }

    public FSDataOutputStream append(Path file, int buffer, Progressable progress) {
      throw new UnsupportedOperationException();
    }

    public boolean rename(Path from, Path to) {
      throw new UnsupportedOperationException();
    }

    public boolean delete(Path file, boolean recursive) {
      throw new UnsupportedOperationException();
    }

    public boolean mkdirs(Path folder, FsPermission mode) {
      throw new UnsupportedOperationException();
    }
  }

  static class FetchedStream extends FSInputStream {
    static final int LEAST_FETCH = 1 << 14;

    long position;
    long heldFrom;
    byte[] held = new byte[0];

    public int read(byte[] target, int offset, int length) throws IOException {
      if (length == 0 || position == size) {
        return length == 0 ? 0 : -1;
      }
      if (position < heldFrom || position >= heldFrom + held.length) {
        held = fetch(position, position + Math.max(length, LEAST_FETCH));
        heldFrom = position;
      }
      int count = (int) Math.min(length, heldFrom + held.length - position);
      System.arraycopy(held, (int) (position - heldFrom), target, offset, count);
      position += count;
      return count;
    }

    public int read() throws IOException {
      byte[] one = new byte[1];
      return read(one, 0, 1) < 0 ? -1 : one[0] & 0xff;
    }

    public void seek(long offset) {
      position = offset;
    }

    public long getPos() {
      return position;
    }

    public boolean seekToNewSource(long offset) {
      return false;
    }
  }
}

import java.nio.file.*;
import java.util.*;

import com.google.gson.*;
import org.apache.carbondata.core.metadata.datatype.*;
import org.apache.carbondata.sdk.file.CarbonWriter;
import org.apache.carbondata.sdk.file.CarbonWriterBuilder;
import org.apache.carbondata.sdk.file.Schema;

/** Writes test folders with the SDK's own writer. Each argument is a JSON file from carbon.py. */
public class CarbonWrite {
  public static void main(String[] plans) throws Exception {
    org.apache.log4j.Logger.getRootLogger().setLevel(org.apache.log4j.Level.ERROR);
    // The writer's threads would keep a failed run alive.
    Thread.currentThread().setUncaughtExceptionHandler((thread, error) -> {
      error.printStackTrace();
      System.exit(1);
    });
    for (String plan : plans) {
      write(new JsonParser().parse(Files.newBufferedReader(Paths.get(plan))).getAsJsonObject());
    }
    System.exit(0);
  }

  static void write(JsonObject plan) throws Exception {
    List<Field> fields = new ArrayList<>();
    for (Map.Entry<String, JsonElement> column : plan.getAsJsonObject("columns").entrySet()) {
      fields.add(field(column.getKey(), column.getValue().getAsString()));
    }
    CarbonWriterBuilder builder =
        CarbonWriter.builder()
            .outputPath(plan.get("folder").getAsString())
            .withCsvInput(new Schema(fields.toArray(new Field[0])))
            .withLoadOption("binary_decoder", "base64")
            .withLoadOption("timestampformat", "yyyy-MM-dd HH:mm:ss.SSS")
            .withLoadOption("bad_records_action", "force")
            .withBlockletSize(1)
            .enableLocalDictionary(true)
            .writtenBy("tests");
    // A blocklet is whole pages, which otherwise hold 32,000 rows. The writer can't measure a page with nulls.
    if (plan.getAsJsonArray("rows").size() > 1000) {
      builder.withPageSizeInMb(1);
    }
    CarbonWriter writer = builder.build();
    for (JsonElement row : plan.getAsJsonArray("rows")) {
      writer.write(new Gson().fromJson(row, String[].class));
    }
    writer.close();
  }

  static Field field(String name, String type) {
    switch (type) {
      case "decimal":
        return new Field(name, DataTypes.createDecimalType(30, 4));
      case "array":
        return new Field(name, DataTypes.createArrayType(DataTypes.INT));
      case "strings":
        return new Field(name, DataTypes.createArrayType(DataTypes.STRING));
      case "map":
        return new Field(name, DataTypes.createMapType(DataTypes.STRING, DataTypes.INT));
      case "struct":
        return new Field(
            name, "struct", Arrays.asList(new StructField("x", DataTypes.DOUBLE), new StructField("y", DataTypes.STRING)));
      default:
        return new Field(name, type);
    }
  }
}

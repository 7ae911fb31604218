package testjob;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.table.api.bridge.java.StreamTableEnvironment;

/**
 * Runs the SQL script at the absolute path {@code script=PATH} as a job called {@code name=NAME}.
 *
 * <p>A statement ends with a semicolon at the end of a line. {@code SET 'key' = 'value'} sets a
 * Flink option. The script must contain exactly one INSERT, and may call {@link Delay} as
 * {@code delay(value, milliseconds)}. The view {@code events (id BIGINT)} is the test job's log, and
 * takes its options from submit.sh. {@code parallelism} sets {@code parallelism.default}.
 */
public final class SqlJob {
    private static final Pattern SET = Pattern.compile("SET\\s+'([^']+)'\\s*=\\s*'([^']*)'");

    private SqlJob() {}

    /** Executes the script's statements in order. The INSERT submits the job. */
    public static void main(String[] arguments) throws IOException {
        Options options = new Options(TestJob.DEFAULTS + " script=", arguments);
        StreamExecutionEnvironment flink = StreamExecutionEnvironment.getExecutionEnvironment();
        flink.setParallelism(options.getInt("parallelism"));
        StreamTableEnvironment tables = StreamTableEnvironment.create(flink);
        tables.createTemporaryView(
                "events", tables.fromDataStream(TestJob.readLog(flink, options).map(LogReader::getSequence)).as("id"));
        tables.getConfig().set("pipeline.name", options.getString("name"));
        tables.createTemporarySystemFunction("delay", Delay.class);
        String script = Files.readString(Path.of(options.getString("script"))).replaceAll("(?m)^\\s*--.*$", "");
        for (String statement : script.split("(?m);\\s*$")) {
            Matcher assignment = SET.matcher(statement.strip());
            if (assignment.matches()) {
                tables.getConfig().set(assignment.group(1), assignment.group(2));
            } else if (!statement.isBlank()) {
                tables.executeSql(statement);
            }
        }
    }
}

import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.connector.source.lib.NumberSequenceSource;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.sink.v2.DiscardingSink;

/**
 * One vertex that drops all it reads. Its source has a name that Flink rewrites and cuts in metric
 * names, and is one of the connectors that do not count their records.
 */
public final class OddNames {
    public static void main(String[] arguments) throws Exception {
        String name = "a.b, c:d \"q\" (x/y)+50%&é[0]?#=" + " and so on".repeat(8);
        StreamExecutionEnvironment flink = StreamExecutionEnvironment.getExecutionEnvironment();
        flink.fromSource(new NumberSequenceSource(0, Long.MAX_VALUE - 1), WatermarkStrategy.noWatermarks(), name)
                .filter(number -> {
                    Thread.sleep(10);
                    return false;
                })
                .sinkTo(new DiscardingSink<>());
        flink.execute("odd names");
    }
}

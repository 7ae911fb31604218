package testjob;

import java.util.concurrent.ThreadLocalRandom;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.sink.v2.DiscardingSink;

/** "Source: log -> inflate" -REBALANCE-> "orc -> sink: Writer", with records of 100 kB that do not compress. */
public final class OrcJob {
    private static final String DEFAULTS = "name=orc-job rate=0:10 rate-file= batch-rows=16";
    private static final int RECORD_BYTES = 100_000;

    private OrcJob() {}

    /** Builds the job from {@code option=value} arguments and submits it. */
    public static void main(String[] arguments) throws Exception {
        Options options = new Options(DEFAULTS, arguments);
        StreamExecutionEnvironment flink = StreamExecutionEnvironment.getExecutionEnvironment();
        flink.setParallelism(1);
        ArrivalSchedule arrivals = new ArrivalSchedule(options.getString("rate"), 0, options.getString("rate-file"));
        LogSource log = new LogSource(arrivals, 1, 0, true, 0);
        flink.fromSource(log, WatermarkStrategy.noWatermarks(), "log")
                .map(OrcJob::inflate).name("inflate")
                .rebalance()
                .map(new OrcWriter(options.getInt("batch-rows"))).name("orc")
                .sinkTo(new DiscardingSink<>()).name("sink");
        flink.execute(options.getString("name"));
    }

    private static byte[] inflate(byte[] record) {
        byte[] large = new byte[RECORD_BYTES];
        ThreadLocalRandom.current().nextBytes(large);
        return large;
    }
}

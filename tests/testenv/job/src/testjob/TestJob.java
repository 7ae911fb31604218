package testjob;

import java.time.Duration;
import org.apache.flink.api.common.RuntimeExecutionMode;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.datastream.KeyedStream;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.sink.v2.DiscardingSink;
import org.apache.flink.streaming.api.windowing.assigners.TumblingProcessingTimeWindows;

/** A job whose load and capacity are known. submit.sh describes its shape and options. */
public final class TestJob {
    static final String DEFAULTS = """
            name=test-job parallelism=1 max-parallelism=120 partitions=6 rate=0:50 period=0 rate-file=
            work-ms=10 forward-ms=0 keyed-ms=1 hot-percent=0 limit=0 batch=false pending=true
            snapshot=0 legacy=false window=0 burst-ms=2 crash-at=0 assigners=0 writers=1 modulus=0""";
    private static final long KEYS = 10_000;
    private static final long HOT_KEY = -1;

    private TestJob() {}

    /** Builds the job from {@code option=value} arguments and submits it. */
    public static void main(String[] arguments) throws Exception {
        Options options = new Options(DEFAULTS, arguments);
        StreamExecutionEnvironment flink = StreamExecutionEnvironment.getExecutionEnvironment();
        flink.setParallelism(options.getInt("parallelism"));
        flink.setMaxParallelism(options.getInt("max-parallelism"));
        if (options.getBoolean("batch")) {
            flink.setRuntimeMode(RuntimeExecutionMode.BATCH);
        }

        DataStream<byte[]> forwarded = readLog(flink, options)
                .rebalance()
                .map(new SleepingMap(options.getInt("work-ms"))).name("work")
                .map(new SleepingMap(options.getInt("forward-ms"))).name("forward").startNewChain();
        int modulus = options.getInt("modulus");
        DataStream<byte[]> partitioned = modulus == 0
                ? keyBySequence(forwarded, options.getInt("hot-percent"))
                : forwarded.partitionCustom((key, channelCount) -> (int) (key % modulus), LogReader::getSequence);
        DataStream<byte[]> result = partitioned
                .map(new CrashingMap(new SleepingMap(options.getInt("keyed-ms")), options.getInt("crash-at")))
                .name("keyed");
        if (options.getInt("window") > 0) {
            result = keyBySequence(result, 0)
                    .window(TumblingProcessingTimeWindows.of(Duration.ofSeconds(options.getInt("window"))))
                    .apply(new EmitAllWindowFunction()).name("window")
                    .rebalance()
                    .map(new SleepingMap(options.getInt("burst-ms"))).name("burst");
        }
        if (options.getInt("assigners") > 0) {
            addHudiWriters(result, options.getInt("assigners"), options.getInt("writers"));
        } else {
            result.sinkTo(new DiscardingSink<>()).name("sink");
        }

        if (options.getBoolean("legacy")) {
            addLegacyBranch(flink);
        }
        flink.execute(options.getString("name"));
    }

    static DataStream<byte[]> readLog(StreamExecutionEnvironment flink, Options options) {
        ArrivalSchedule arrivals = new ArrivalSchedule(
                options.getString("rate"), options.getInt("period"), options.getString("rate-file"));
        long submitted = System.currentTimeMillis();
        long snapshotEnd = options.getInt("snapshot") == 0 ? 0 : submitted + 1000L * options.getInt("snapshot");
        LogSource log = new LogSource(arrivals, options.getInt("partitions"), options.getInt("limit"),
                options.getBoolean("pending"), snapshotEnd);
        WatermarkStrategy<byte[]> times = WatermarkStrategy.noWatermarks();
        if (log.capturesChanges()) {
            times = times.withTimestampAssigner((record, previous) -> submitted);
        }
        return flink.fromSource(log, times, "log");
    }

    private static KeyedStream<byte[], Long> keyBySequence(DataStream<byte[]> records, int hotPercent) {
        return records.keyBy(record -> {
            long sequence = LogReader.getSequence(record);
            // The stride spreads the hot records among the others.
            return sequence * 37 % 100 < hotPercent ? HOT_KEY : sequence % KEYS;
        }, Types.LONG);
    }

    private static void addHudiWriters(DataStream<byte[]> records, int assigners, int writers) {
        keyBySequence(records, 0)
                .map(new BucketAssigner()).name("bucket_assigner").setParallelism(assigners)
                .keyBy(fileId -> fileId, Types.STRING)
                .map(String::length).name("stream_write: lake.orders").setParallelism(writers)
                .sinkTo(new DiscardingSink<>()).name("sink").setParallelism(writers);
    }

    @SuppressWarnings("deprecation")
    private static void addLegacyBranch(StreamExecutionEnvironment flink) {
        flink.addSource(new LegacyTickSource(), "legacy", Types.LONG).slotSharingGroup("legacy")
                .sinkTo(new DiscardingSink<>()).name("drop").setParallelism(1);
    }
}

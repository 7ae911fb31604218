package testjob;

import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.serialization.AbstractDeserializationSchema;
import org.apache.flink.connector.kafka.source.KafkaSource;
import org.apache.flink.connector.kafka.source.enumerator.initializer.OffsetsInitializer;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.sink.v2.DiscardingSink;

/** One vertex that reads a topic from its start, and sleeps {@code work-ms} for each record. */
public final class KafkaJob {
    private static final String DEFAULTS = "name=kafka-job rate-file= brokers= topic= parallelism=1 work-ms=0";

    private KafkaJob() {}

    /** Builds the job from {@code option=value} arguments and submits it. */
    public static void main(String[] arguments) throws Exception {
        Options options = new Options(DEFAULTS, arguments);
        StreamExecutionEnvironment flink = StreamExecutionEnvironment.getExecutionEnvironment();
        flink.setParallelism(options.getInt("parallelism"));
        KafkaSource<byte[]> topic = KafkaSource.<byte[]>builder()
                .setBootstrapServers(options.getString("brokers"))
                .setTopics(options.getString("topic"))
                .setStartingOffsets(OffsetsInitializer.earliest())
                .setValueOnlyDeserializer(new BytesSchema())
                .setProperty("partition.discovery.interval.ms", "1000")
                .build();
        flink.fromSource(topic, WatermarkStrategy.noWatermarks(), "topic")
                .map(new SleepingMap(options.getInt("work-ms"))).name("work")
                .sinkTo(new DiscardingSink<>()).name("sink");
        flink.execute(options.getString("name"));
    }

    private static final class BytesSchema extends AbstractDeserializationSchema<byte[]> {
        private static final long serialVersionUID = 1L;

        @Override
        public byte[] deserialize(byte[] value) {
            return value;
        }
    }
}

package testjob;

import java.nio.file.DirectoryStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewPartitions;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.Producer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** Creates topics, adds partitions and writes records, as configured by files. See kafka.sh. */
public final class Feed {
    private static final byte[] RECORD = new byte[1000];

    private final String topic;
    private int partitions;
    private long sent;
    private double due;
    private long lastNanos = System.nanoTime();

    private Feed(String topic) {
        this.topic = topic;
    }

    /** Takes the broker's address and the directory. */
    public static void main(String[] arguments) throws Exception {
        Map<String, Object> config = Map.of("bootstrap.servers", arguments[0], "metadata.max.age.ms", 1000);
        Path directory = Path.of(arguments[1]);
        Map<String, Feed> feeds = new HashMap<>();
        ByteArraySerializer bytes = new ByteArraySerializer();
        try (Admin admin = Admin.create(config);
                Producer<byte[], byte[]> producer = new KafkaProducer<>(config, bytes, bytes)) {
            admin.describeCluster().nodes().get();
            Files.createDirectories(directory);
            while (true) {
                try (DirectoryStream<Path> files = Files.newDirectoryStream(directory, "*.feed")) {
                    for (Path file : files) {
                        String topic = file.getFileName().toString().replaceFirst("\\.feed$", "");
                        String[] fields = Files.readString(file).trim().split(" ");
                        Feed feed = feeds.computeIfAbsent(topic, Feed::new);
                        feed.resizeTopic(admin, Integer.parseInt(fields[0]), directory);
                        feed.write(producer, Integer.parseInt(fields[1]), Integer.parseInt(fields[2]));
                    }
                }
                Thread.sleep(100);
            }
        }
    }

    private void resizeTopic(Admin admin, int targetCount, Path directory) throws Exception {
        if (targetCount == partitions) {
            return;
        }
        if (partitions == 0) {
            admin.createTopics(List.of(new NewTopic(topic, targetCount, (short) 1))).all().get();
        } else {
            admin.createPartitions(Map.of(topic, NewPartitions.increaseTo(targetCount))).all().get();
        }
        partitions = targetCount;
        Files.writeString(directory.resolve(topic + ".partitions"), Integer.toString(partitions));
    }

    private void write(Producer<byte[], byte[]> producer, int activeCount, int rate) {
        long now = System.nanoTime();
        due += rate * (now - lastNanos) / 1e9;
        lastNanos = now;
        for (; sent + 1 <= due; sent++) {
            producer.send(new ProducerRecord<>(topic, (int) (sent % activeCount), null, RECORD));
        }
    }
}

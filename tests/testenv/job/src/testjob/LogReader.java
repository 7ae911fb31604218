package testjob;

import java.nio.ByteBuffer;
import java.util.Comparator;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.TimeUnit;
import org.apache.flink.api.connector.source.ReaderOutput;
import org.apache.flink.api.connector.source.SourceReader;
import org.apache.flink.core.io.InputStatus;
import org.apache.flink.metrics.groups.SourceReaderMetricGroup;

/** Reads its partitions up to the end of the log, and publishes the metrics that Kafka's reader does. */
final class LogReader implements SourceReader<byte[], Partition> {
    /** Few records this large fit in Flink's buffers, so a backlog stays in the log, where it shows. */
    private static final int RECORD_BYTES = 1000;
    private static final long POLL_MILLIS = 20;

    private final LogSource log;
    private final SourceReaderMetricGroup metrics;
    private final List<Partition> partitions = new CopyOnWriteArrayList<>();
    private boolean hasAllPartitions;

    LogReader(LogSource log, SourceReaderMetricGroup metrics) {
        this.log = log;
        this.metrics = metrics;
    }

    /** A record's position in the whole log. */
    static long getSequence(byte[] record) {
        return ByteBuffer.wrap(record).getLong();
    }

    @Override
    public void start() {
        if (log.publishesPending()) {
            metrics.setPendingRecordsGauge(this::countPending);
        }
    }

    private long countPending() {
        long endOffset = log.getEndOffset();
        return partitions.stream().mapToLong(partition -> Math.max(0, endOffset - partition.offset())).sum();
    }

    @Override
    public InputStatus pollNext(ReaderOutput<byte[]> output) {
        long endOffset = log.getEndOffset();
        Partition oldest = partitions.stream().min(Comparator.comparingLong(Partition::offset)).orElse(null);
        if (oldest == null || oldest.offset() >= endOffset) {
            boolean ended = hasAllPartitions && log.limit() > 0 && endOffset == log.limit();
            return ended ? InputStatus.END_OF_INPUT : InputStatus.NOTHING_AVAILABLE;
        }
        long sequence = oldest.advance() * log.partitions() + oldest.id();
        metrics.getIOMetricGroup().getNumRecordsInCounter().inc();
        output.collect(ByteBuffer.allocate(RECORD_BYTES).putLong(sequence).array());
        return InputStatus.MORE_AVAILABLE;
    }

    @Override
    public CompletableFuture<Void> isAvailable() {
        return new CompletableFuture<Void>().completeOnTimeout(null, POLL_MILLIS, TimeUnit.MILLISECONDS);
    }

    @Override
    public void addSplits(List<Partition> added) {
        partitions.addAll(added);
        if (log.capturesChanges()) {
            return;
        }
        for (Partition partition : added) {
            metrics.addGroup("KafkaSourceReader")
                    .addGroup("topic", "events")
                    .addGroup("partition", Integer.toString(partition.id()))
                    .gauge("currentOffset", partition::offset);
        }
    }

    @Override
    public void notifyNoMoreSplits() {
        hasAllPartitions = true;
    }

    @Override
    public List<Partition> snapshotState(long checkpoint) {
        return partitions.stream().map(partition -> new Partition(partition.id(), partition.offset())).toList();
    }

    @Override
    public void close() {}
}

package testjob;

import java.util.List;
import java.util.stream.IntStream;
import org.apache.flink.api.connector.source.Boundedness;
import org.apache.flink.api.connector.source.Source;
import org.apache.flink.api.connector.source.SourceReader;
import org.apache.flink.api.connector.source.SourceReaderContext;
import org.apache.flink.api.connector.source.SplitEnumerator;
import org.apache.flink.api.connector.source.SplitEnumeratorContext;
import org.apache.flink.core.io.SimpleVersionedSerializer;

/** A log like a Kafka topic, with arrivals spread evenly over its partitions. A limit of 0 is none. */
record LogSource(ArrivalSchedule arrivals, int partitions, int limit, boolean publishesPending, long snapshotEnd)
        implements Source<byte[], Partition, List<Partition>> {
    /** The offset that the next record to arrive will have, in every partition. */
    long getEndOffset() {
        long endOffset = arrivals.countRecords() / partitions;
        return limit == 0 ? endOffset : Math.min(endOffset, limit);
    }

    /** Whether it simulates a database, whose tables are copied until {@code snapshotEnd}. */
    boolean capturesChanges() {
        return snapshotEnd > 0;
    }

    @Override
    public Boundedness getBoundedness() {
        return limit == 0 ? Boundedness.CONTINUOUS_UNBOUNDED : Boundedness.BOUNDED;
    }

    @Override
    public SourceReader<byte[], Partition> createReader(SourceReaderContext context) {
        return new LogReader(this, context.metricGroup());
    }

    @Override
    public SplitEnumerator<Partition, List<Partition>> createEnumerator(SplitEnumeratorContext<Partition> context) {
        return restoreEnumerator(
                context, IntStream.range(0, partitions).mapToObj(id -> new Partition(id, 0)).toList());
    }

    @Override
    public SplitEnumerator<Partition, List<Partition>> restoreEnumerator(
            SplitEnumeratorContext<Partition> context, List<Partition> unassigned) {
        if (capturesChanges()) {
            context.metricGroup().gauge("isSnapshotting", () -> System.currentTimeMillis() < snapshotEnd ? 1 : 0);
        }
        return new LogEnumerator(context, unassigned);
    }

    @Override
    public SimpleVersionedSerializer<Partition> getSplitSerializer() {
        return new PartitionsSerializer<>(List::of, list -> list.get(0));
    }

    @Override
    public SimpleVersionedSerializer<List<Partition>> getEnumeratorCheckpointSerializer() {
        return new PartitionsSerializer<>(list -> list, list -> list);
    }
}

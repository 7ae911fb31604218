package testjob;

import java.util.ArrayList;
import java.util.List;
import org.apache.flink.api.connector.source.SplitEnumerator;
import org.apache.flink.api.connector.source.SplitEnumeratorContext;

/** Assigns the partitions once. After a rescale, Flink itself spreads them over the new readers. */
final class LogEnumerator implements SplitEnumerator<Partition, List<Partition>> {
    private final SplitEnumeratorContext<Partition> context;
    private final List<Partition> unassigned;

    LogEnumerator(SplitEnumeratorContext<Partition> context, List<Partition> unassigned) {
        this.context = context;
        this.unassigned = new ArrayList<>(unassigned);
    }

    @Override
    public void addReader(int subtask) {
        List<Partition> assigned = unassigned.stream()
                .filter(partition -> partition.id() % context.currentParallelism() == subtask)
                .toList();
        unassigned.removeAll(assigned);
        assigned.forEach(partition -> context.assignSplit(partition, subtask));
        context.signalNoMoreSplits(subtask);
    }

    @Override
    public void addSplitsBack(List<Partition> partitions, int subtask) {
        unassigned.addAll(partitions);
    }

    @Override
    public List<Partition> snapshotState(long checkpoint) {
        return List.copyOf(unassigned);
    }

    @Override
    public void start() {}

    @Override
    public void handleSplitRequest(int subtask, String host) {}

    @Override
    public void close() {}
}

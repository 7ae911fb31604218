package testjob;

import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;
import java.util.function.Function;
import org.apache.flink.core.io.SimpleVersionedSerializer;

/** Checkpoints any state that amounts to a list of partitions. */
record PartitionsSerializer<T>(Function<T, List<Partition>> toList, Function<List<Partition>, T> fromList)
        implements SimpleVersionedSerializer<T> {
    @Override
    public int getVersion() {
        return 1;
    }

    @Override
    public byte[] serialize(T state) {
        List<Partition> partitions = toList.apply(state);
        ByteBuffer bytes = ByteBuffer.allocate(partitions.size() * (Integer.BYTES + Long.BYTES));
        partitions.forEach(partition -> bytes.putInt(partition.id()).putLong(partition.offset()));
        return bytes.array();
    }

    @Override
    public T deserialize(int version, byte[] serialized) {
        List<Partition> partitions = new ArrayList<>();
        ByteBuffer bytes = ByteBuffer.wrap(serialized);
        while (bytes.hasRemaining()) {
            partitions.add(new Partition(bytes.getInt(), bytes.getLong()));
        }
        return fromList.apply(partitions);
    }
}

package testjob;

import org.apache.flink.api.connector.source.SourceSplit;

/** One partition of the log, and how far it has been read. */
final class Partition implements SourceSplit {
    private final int id;
    private volatile long offset;

    Partition(int id, long offset) {
        this.id = id;
        this.offset = offset;
    }

    int id() {
        return id;
    }

    long offset() {
        return offset;
    }

    /** Returns the offset of the next record, and moves past it. */
    long advance() {
        return offset++;
    }

    @Override
    public String splitId() {
        return "events-" + id;
    }
}

package testjob;

import org.apache.flink.api.common.functions.RichMapFunction;

/** Fails at one parallelism, a few seconds after each start, as a task that runs out of memory does. */
final class CrashingMap extends RichMapFunction<byte[], byte[]> {
    private static final long serialVersionUID = 1L;
    private static final long CRASH_DELAY_MILLIS = 3_000;

    private final SleepingMap sleep;
    private final int fatalParallelism;
    private transient long firstRecordAt;

    CrashingMap(SleepingMap sleep, int fatalParallelism) {
        this.sleep = sleep;
        this.fatalParallelism = fatalParallelism;
    }

    @Override
    public byte[] map(byte[] record) {
        if (getRuntimeContext().getTaskInfo().getNumberOfParallelSubtasks() == fatalParallelism) {
            long now = System.currentTimeMillis();
            if (firstRecordAt == 0) {
                firstRecordAt = now;
            }
            if (now - firstRecordAt > CRASH_DELAY_MILLIS) {
                throw new IllegalStateException("cannot run at parallelism " + fatalParallelism);
            }
        }
        return sleep.map(record);
    }
}

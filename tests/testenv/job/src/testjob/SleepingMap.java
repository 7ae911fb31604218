package testjob;

import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;
import org.apache.flink.api.common.functions.MapFunction;

/**
 * Is busy for a fixed time per record without using the CPU. Excess sleep is deducted from
 * the following records, so the capacity is the same on a loaded machine.
 */
final class SleepingMap implements MapFunction<byte[], byte[]> {
    private static final long serialVersionUID = 1L;
    private static final long MAX_CREDIT_NANOS = TimeUnit.MILLISECONDS.toNanos(100);

    private final long costNanos;
    private transient long remainingNanos;

    SleepingMap(int millis) {
        costNanos = TimeUnit.MILLISECONDS.toNanos(millis);
    }

    @Override
    public byte[] map(byte[] record) {
        remainingNanos += costNanos;
        if (remainingNanos > 0) {
            long start = System.nanoTime();
            LockSupport.parkNanos(remainingNanos);
            remainingNanos = Math.max(-MAX_CREDIT_NANOS, remainingNanos - (System.nanoTime() - start));
        }
        return record;
    }
}

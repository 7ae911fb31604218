package testjob;

import org.apache.flink.table.functions.ScalarFunction;

/** A SQL function that sleeps for each row, which gives its vertex a known capacity. */
public final class Delay extends ScalarFunction {
    private static final long serialVersionUID = 1L;

    /** Returns {@code value} after {@code milliseconds}. */
    public Long eval(Long value, Integer milliseconds) throws InterruptedException {
        Thread.sleep(milliseconds);
        return value;
    }

    /** Prevents the planner from evaluating a call with constant arguments only once. */
    @Override
    public boolean isDeterministic() {
        return false;
    }
}

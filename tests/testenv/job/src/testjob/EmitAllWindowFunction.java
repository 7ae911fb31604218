package testjob;

import org.apache.flink.streaming.api.functions.windowing.WindowFunction;
import org.apache.flink.streaming.api.windowing.windows.TimeWindow;
import org.apache.flink.util.Collector;

/** Emits all the records that a window buffered. */
final class EmitAllWindowFunction implements WindowFunction<byte[], byte[], Long, TimeWindow> {
    private static final long serialVersionUID = 1L;

    @Override
    public void apply(Long key, TimeWindow window, Iterable<byte[]> records, Collector<byte[]> output) {
        records.forEach(output::collect);
    }
}

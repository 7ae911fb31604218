package testjob;

import java.util.UUID;
import org.apache.flink.api.common.TaskInfo;
import org.apache.flink.api.common.functions.RichMapFunction;
import org.apache.flink.runtime.state.KeyGroupRangeAssignment;

/** Fakes Hudi's assigner: each subtask writes one file, whose random id hashes to the subtask's index. */
final class BucketAssigner extends RichMapFunction<byte[], String> {
    private static final long serialVersionUID = 1L;

    private transient String fileId;

    @Override
    public String map(byte[] record) {
        TaskInfo task = getRuntimeContext().getTaskInfo();
        while (fileId == null) {
            String candidate = UUID.randomUUID().toString();
            int index = KeyGroupRangeAssignment.assignKeyToParallelOperator(
                    candidate, task.getMaxNumberOfParallelSubtasks(), task.getNumberOfParallelSubtasks());
            fileId = index == task.getIndexOfThisSubtask() ? candidate : null;
        }
        return fileId;
    }
}

# The test environment's Flink configuration, one flat key per line. flink.sh adds ports and paths.
jobmanager.scheduler: adaptive
taskmanager.numberOfTaskSlots: 12

jobmanager.bind-host: 127.0.0.1
jobmanager.rpc.address: 127.0.0.1
taskmanager.bind-host: 127.0.0.1
taskmanager.host: 127.0.0.1
# The default is built from the machine's name, which may not resolve.
taskmanager.resource-id: taskmanager

# Seconds where production has minutes.
cluster.registration.error-delay: 500ms
execution.checkpointing.interval: 2s
jobmanager.adaptive-scheduler.resource-stabilization-timeout: 2s
jobmanager.adaptive-scheduler.scaling-interval.min: 1s
metrics.fetcher.update-interval: 250ms
restart-strategy.type: fixed-delay
restart-strategy.fixed-delay.attempts: 1000
restart-strategy.fixed-delay.delay: 1s
web.refresh-interval: 250

# A loaded machine exceeds the default of 10 s.
pekko.ask.timeout: 60s

# Small buffers, so that back-pressure shows at once and checkpoint barriers still get through.
taskmanager.memory.segment-size: 4kb

# A batch job's shuffle must fit the small pools below.
taskmanager.memory.framework.off-heap.batch-shuffle.size: 16m
taskmanager.network.sort-shuffle.min-buffers: 64

# Flink's own start scripts derive these; a TaskManager started with plain `java` needs them all.
taskmanager.cpu.cores: 1
taskmanager.memory.framework.heap.size: 128m
taskmanager.memory.framework.off-heap.size: 64m
taskmanager.memory.jvm-metaspace.size: 256m
taskmanager.memory.jvm-overhead.max: 192m
taskmanager.memory.jvm-overhead.min: 192m
taskmanager.memory.managed.size: 96m
taskmanager.memory.network.max: 32m
taskmanager.memory.network.min: 32m
taskmanager.memory.task.heap.size: 256m
taskmanager.memory.task.off-heap.size: 0b

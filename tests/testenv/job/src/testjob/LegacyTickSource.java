package testjob;

/** A non-parallel legacy source: it reports neither busy time nor backlog. */
@SuppressWarnings("deprecation")
final class LegacyTickSource implements LegacySourceFunction {
    private static final long serialVersionUID = 1L;
    private static final long TICK_MILLIS = 100;

    private volatile boolean cancelled;

    @Override
    public void run(SourceContext<Long> context) throws InterruptedException {
        long tick = 0;
        while (!cancelled) {
            synchronized (context.getCheckpointLock()) {
                context.collect(tick++);
            }
            Thread.sleep(TICK_MILLIS);
        }
    }

    @Override
    public void cancel() {
        cancelled = true;
    }
}

package testjob;

/** Flink 1.20's SourceFunction, under a name that does not depend on the version. */
@SuppressWarnings("deprecation")
interface LegacySourceFunction
        extends org.apache.flink.streaming.api.functions.source.SourceFunction<Long> {}

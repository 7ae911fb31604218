package testjob;

import java.io.IOException;
import java.io.OutputStream;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.functions.RichMapFunction;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FSDataOutputStream;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.RawLocalFileSystem;
import org.apache.hadoop.hive.ql.exec.vector.BytesColumnVector;
import org.apache.hadoop.hive.ql.exec.vector.VectorizedRowBatch;
import org.apache.hadoop.util.Progressable;
import org.apache.orc.CompressionKind;
import org.apache.orc.OrcFile;
import org.apache.orc.TypeDescription;
import org.apache.orc.Writer;

/** Writes one unbounded ORC file to a null stream. Like Flink's ORC format, it takes Hadoop's default configuration. */
final class OrcWriter extends RichMapFunction<byte[], Integer> {
    private static final long serialVersionUID = 1L;

    private final int batchRows;
    private transient Writer writer;
    private transient VectorizedRowBatch batch;

    OrcWriter(int batchRows) {
        this.batchRows = batchRows;
    }

    @Override
    public void open(OpenContext context) throws IOException {
        TypeDescription schema = TypeDescription.fromString("struct<payload:binary>");
        OrcFile.WriterOptions options = OrcFile.writerOptions(new Configuration())
                .setSchema(schema).compress(CompressionKind.NONE).fileSystem(new DiscardingFileSystem());
        writer = OrcFile.createWriter(new Path("/nowhere.orc"), options);
        batch = schema.createRowBatch(batchRows);
    }

    @Override
    public Integer map(byte[] record) throws IOException {
        ((BytesColumnVector) batch.cols[0]).setRef(batch.size++, record, 0, record.length);
        if (batch.size == batchRows) {
            writer.addRowBatch(batch);
            batch.reset();
        }
        return record.length;
    }

    /** Discards all output. */
    private static final class DiscardingFileSystem extends RawLocalFileSystem {
        @Override
        public FSDataOutputStream create(
                Path path, boolean overwrite, int buffer, short replicas, long block, Progressable progress) {
            return new FSDataOutputStream(OutputStream.nullOutputStream(), null);
        }
    }
}

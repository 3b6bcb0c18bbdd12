import io.confluent.parallelconsumer.ParallelConsumerOptions;
import io.confluent.parallelconsumer.ParallelStreamProcessor;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.URI;
import java.util.List;
import java.util.Map;
import org.apache.hc.client5.http.classic.methods.HttpPost;
import org.apache.hc.client5.http.impl.classic.BasicHttpClientResponseHandler;
import org.apache.hc.client5.http.impl.classic.HttpClients;
import org.apache.hc.client5.http.impl.io.PoolingHttpClientConnectionManagerBuilder;
import org.apache.hc.core5.http.io.entity.ByteArrayEntity;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.StringDeserializer;

/** Confluent Parallel Consumer: signed webhooks, in order by key. */
public final class ParallelConsumerPeer {
    public static void main(String[] args) throws InterruptedException {
        int concurrency = Integer.parseInt(Work.setting("CONCURRENCY"));
        var pool = PoolingHttpClientConnectionManagerBuilder.create()
                .setMaxConnTotal(concurrency).setMaxConnPerRoute(concurrency).build();
        var http = HttpClients.createMinimal(pool);
        var url = URI.create(Work.setting("WEBHOOK"));
        var failUnless2xx = new BasicHttpClientResponseHandler();

        Map<String, Object> settings = Map.of(
                "bootstrap.servers", Work.setting("BROKERS"),
                "group.id", Work.setting("TOPIC"),
                "auto.offset.reset", "earliest",
                "enable.auto.commit", false,
                "max.poll.records", 2000);
        var processor = ParallelStreamProcessor.createEosStreamProcessor(ParallelConsumerOptions.<String, byte[]>builder()
                .consumer(new KafkaConsumer<>(settings, new StringDeserializer(), new ByteArrayDeserializer()))
                .ordering(ParallelConsumerOptions.ProcessingOrder.KEY)
                .maxConcurrency(concurrency)
                .ignoreReflectiveAccessExceptionsForAutoCommitDisabledCheck(true)
                .build());
        processor.subscribe(List.of(Work.setting("TOPIC")));
        processor.poll(record -> {
            var envelope = Work.envelope(record.value());
            if (envelope.type().startsWith("com.example.")) {
                var post = new HttpPost(url);
                Work.sign(envelope.id(), record.value(), post::setHeader);
                post.setEntity(new ByteArrayEntity(record.value(), null));
                try {
                    http.execute(post, failUnless2xx);
                } catch (IOException e) {
                    throw new UncheckedIOException(e);
                }
            }
        });
        Thread.currentThread().join();
    }
}

import java.util.Map;
import java.util.concurrent.CountDownLatch;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Produced;

/**
 * Counts each key's records, exactly once, and writes every new count.
 *
 * <p>Arguments: brokers, input topic, output topic, state folder, and "commit" or "doomed". A doomed
 * run negates its counts and puts off its commit for ten minutes, so that killing it aborts them.
 */
public final class RunningCount {
    private RunningCount() {}

    public static void main(String[] arguments) throws InterruptedException {
        boolean doomed = arguments[4].equals("doomed");
        StreamsBuilder builder = new StreamsBuilder();
        builder.stream(arguments[1], Consumed.with(Serdes.String(), Serdes.String()))
                .groupByKey()
                .count()
                .toStream()
                .mapValues(count -> Long.toString(doomed ? -count : count))
                .to(arguments[2], Produced.with(Serdes.String(), Serdes.String()));

        StreamsConfig config = new StreamsConfig(Map.of(
                "bootstrap.servers", arguments[0],
                "application.id", arguments[2] + "-counter",
                "state.dir", arguments[3],
                "processing.guarantee", "exactly_once_v2",
                "commit.interval.ms", doomed ? "600000" : "100",
                "producer.transaction.timeout.ms", "600000",
                // A cache would fold several counts into one record.
                "statestore.cache.max.bytes", "0",
                // A restart takes the place of the killed member at once.
                "main.consumer.group.instance.id", "only"));

        CountDownLatch failed = new CountDownLatch(1);
        try (KafkaStreams streams = new KafkaStreams(builder.build(), config)) {
            streams.setStateListener((now, before) -> {
                System.out.println("state " + now);
                if (now == KafkaStreams.State.ERROR) {
                    failed.countDown();
                }
            });
            streams.start();
            failed.await();
        }
        System.exit(1);
    }
}

import io.cloudevents.CloudEvent;
import io.cloudevents.kafka.CloudEventDeserializer;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/** Prints the first record of a topic as the CloudEvents SDK reads it. Arguments: brokers, topic. */
public final class CloudEventReader {
    private CloudEventReader() {}

    public static void main(String[] args) {
        Map<String, Object> settings =
                Map.of("bootstrap.servers", args[0], "isolation.level", "read_committed", "auto.offset.reset", "earliest");
        try (var consumer = new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new CloudEventDeserializer())) {
            consumer.assign(List.of(new TopicPartition(args[1], 0)));
            CloudEvent event = consumer.poll(Duration.ofMinutes(2)).iterator().next().value();
            System.out.println(String.join(
                    " ",
                    event.getSpecVersion().toString(),
                    event.getId(),
                    event.getSource().toString(),
                    event.getType(),
                    Long.toString(event.getTime().toEpochSecond()),
                    event.getDataContentType(),
                    new String(event.getData().toBytes(), StandardCharsets.UTF_8)));
        }
    }
}

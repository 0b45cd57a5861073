import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import org.apache.kafka.clients.admin.AdminClientConfig;
import org.apache.kafka.clients.consumer.ConsumerConfig;
import org.apache.kafka.clients.producer.ProducerConfig;
import org.apache.kafka.common.config.ConfigDef;

/**
 * Prints every setting of Java's clients, one a line: the client, the name, and the default as a
 * properties file spells it, separated by tabs. A setting without a default has no third column.
 */
public final class ClientDefaults {
    private ClientDefaults() {}

    public static void main(String[] arguments) {
        for (var client : List.of(
                Map.entry("producer", ProducerConfig.configDef()),
                Map.entry("consumer", ConsumerConfig.configDef()),
                Map.entry("admin", AdminClientConfig.configDef()))) {
            for (var key : new TreeMap<>(client.getValue().configKeys()).values()) {
                String value = key.hasDefault() ? spell(key.defaultValue, key.type) : null;
                System.out.println(client.getKey() + "\t" + key.name + (value == null ? "" : "\t" + value));
            }
        }
    }

    private static String spell(Object value, ConfigDef.Type type) {
        if (value instanceof List<?> items) {
            return String.join(",", items.stream().map(item -> spell(item, ConfigDef.Type.STRING)).toList());
        }
        return value instanceof Class<?> named ? named.getName() : ConfigDef.convertToString(value, type);
    }
}

package spring;

import java.nio.charset.StandardCharsets;
import java.util.HashSet;
import java.util.List;
import java.util.UUID;
import java.util.concurrent.ThreadLocalRandom;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.boot.autoconfigure.condition.ConditionalOnProperty;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.kafka.annotation.KafkaListener;
import org.springframework.stereotype.Component;
import org.springframework.transaction.support.TransactionTemplate;

/** A tuned idempotent consumer: three prepared statements for each record, or for each batch. */
@SpringBootApplication
public class JdbcService {
    public static void main(String[] arguments) {
        SpringApplication.run(JdbcService.class, arguments);
    }

    @Component
    @ConditionalOnProperty(name = "batches", havingValue = "false")
    record Single(JdbcTemplate jdbc, TransactionTemplate transactions) {
        @KafkaListener(topics = "${topic}")
        void handle(ConsumerRecord<String, byte[]> record) {
            transactions.executeWithoutResult(status -> {
                if (jdbc.update("insert into processed values (?) on conflict do nothing", id(record)) == 1) {
                    jdbc.update("insert into orders values (?, 'an order')", number(record));
                    jdbc.update("insert into outbox values (?, 'orders', ?, ?)", newId(), record.key(), record.value());
                }
            });
        }
    }

    @Component
    @ConditionalOnProperty(name = "batches", havingValue = "true")
    record Batches(JdbcTemplate jdbc, TransactionTemplate transactions) {
        @KafkaListener(topics = "${topic}", batch = "true")
        void handle(List<ConsumerRecord<String, byte[]>> records) {
            transactions.executeWithoutResult(status -> {
                Object ids = records.stream().map(JdbcService::id).toArray(UUID[]::new);
                var claim = "insert into processed select unnest(?::uuid[]) on conflict do nothing returning id";
                var claimed = new HashSet<>(jdbc.query(claim, (row, n) -> row.getObject(1, UUID.class), ids));
                var fresh = records.stream().filter(record -> claimed.remove(id(record))).toList();

                Object numbers = fresh.stream().mapToLong(JdbcService::number).toArray();
                jdbc.update("insert into orders select unnest(?::bigint[]), 'an order'", numbers);
                jdbc.update(
                        "insert into outbox select id, 'orders', key, payload"
                                + " from unnest(?::uuid[], ?::text[], ?::bytea[]) event (id, key, payload)",
                        fresh.stream().map(record -> newId()).toArray(UUID[]::new),
                        fresh.stream().map(ConsumerRecord::key).toArray(String[]::new),
                        fresh.stream().map(ConsumerRecord::value).toArray(byte[][]::new));
            });
        }
    }

    static UUID id(ConsumerRecord<String, byte[]> record) {
        return UUID.fromString(new String(record.headers().lastHeader("id").value(), StandardCharsets.US_ASCII));
    }

    static long number(ConsumerRecord<String, byte[]> record) {
        return Long.parseLong(new String(record.value(), 0, 12, StandardCharsets.US_ASCII));
    }

    /** It starts with the time, which keeps the index's writes together, and needs no secure generator. */
    static UUID newId() {
        return new UUID(System.currentTimeMillis() << 16, ThreadLocalRandom.current().nextLong());
    }
}

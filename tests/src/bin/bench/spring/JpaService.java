package spring;

import jakarta.persistence.Entity;
import jakarta.persistence.EntityManager;
import jakarta.persistence.Id;
import jakarta.persistence.PersistenceContext;
import jakarta.persistence.Table;
import java.nio.charset.StandardCharsets;
import java.util.UUID;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.kafka.annotation.KafkaListener;
import org.springframework.stereotype.Component;
import org.springframework.transaction.annotation.Transactional;

/** An idempotent consumer as it is usually written: entities, and one record at a time. */
@SpringBootApplication
public class JpaService {
    public static void main(String[] arguments) {
        SpringApplication.run(JpaService.class, arguments);
    }

    @Component
    static class Listener {
        @PersistenceContext private EntityManager entities;

        @KafkaListener(topics = "${topic}")
        @Transactional
        public void handle(ConsumerRecord<String, byte[]> record) {
            var processed = new Processed();
            processed.id = UUID.fromString(new String(record.headers().lastHeader("id").value(), StandardCharsets.US_ASCII));
            if (entities.find(Processed.class, processed.id) != null) {
                return;
            }
            entities.persist(processed);

            var order = new PlacedOrder();
            order.number = Long.parseLong(new String(record.value(), 0, 12, StandardCharsets.US_ASCII));
            entities.persist(order);

            var event = new OutboxEvent();
            event.aggregateid = record.key();
            event.payload = record.value();
            entities.persist(event);
        }
    }

    @Entity
    @Table(name = "processed")
    static class Processed {
        @Id UUID id;
    }

    @Entity
    @Table(name = "orders")
    static class PlacedOrder {
        @Id long number;
        String note = "an order";
    }

    @Entity
    @Table(name = "outbox")
    static class OutboxEvent {
        @Id UUID id = UUID.randomUUID();
        String aggregatetype = "orders";
        String aggregateid;
        byte[] payload;
    }
}

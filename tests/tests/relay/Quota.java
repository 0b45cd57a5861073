import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.common.quota.ClientQuotaAlteration;
import org.apache.kafka.common.quota.ClientQuotaEntity;
import org.apache.kafka.common.quota.ClientQuotaFilter;

/** Limits what a client may produce, which librdkafka cannot. Arguments: brokers, client id, bytes a second. */
public final class Quota {
    private Quota() {}

    public static void main(String[] args) throws Exception {
        var client = new ClientQuotaEntity(Map.of(ClientQuotaEntity.CLIENT_ID, args[1]));
        var rate = new ClientQuotaAlteration.Op("producer_byte_rate", Double.valueOf(args[2]));
        try (var admin = Admin.create(Map.<String, Object>of("bootstrap.servers", args[0]))) {
            admin.alterClientQuotas(List.of(new ClientQuotaAlteration(client, List.of(rate)))).all().get();
            var wanted = Map.of(rate.key(), rate.value());
            while (!wanted.equals(admin.describeClientQuotas(ClientQuotaFilter.all()).entities().get().get(client))) {
                Thread.sleep(10);
            }
        }
    }
}

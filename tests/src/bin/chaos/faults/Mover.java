import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewPartitionReassignment;
import org.apache.kafka.common.ElectionType;
import org.apache.kafka.common.Node;
import org.apache.kafka.common.TopicPartition;

/**
 * Moves partitions for the chaos run. It reads lines of "elect TOPIC..." or "reassign TOPIC...",
 * answers each with the number of partitions that moved, and ends with its input.
 */
public final class Mover {
    private static final int REPLICAS = 3;

    private final Admin admin;

    private Mover(Admin admin) {
        this.admin = admin;
    }

    public static void main(String[] arguments) throws Exception {
        // Brokers come and go all the time, and the client would warn of each.
        System.setProperty("org.slf4j.simpleLogger.defaultLogLevel", "off");
        Map<String, Object> config = Map.of(
                "bootstrap.servers", arguments[0],
                "request.timeout.ms", 3000,
                "default.api.timeout.ms", 10000);
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        try (var admin = Admin.create(config)) {
            var mover = new Mover(admin);
            for (String line; (line = input.readLine()) != null; ) {
                var words = List.of(line.split(" "));
                var topics = words.subList(1, words.size());
                System.out.println(words.get(0).equals("elect") ? mover.elect(topics) : mover.reassign(topics));
            }
        }
    }

    /** Hands each partition to another of its replicas. */
    private long elect(List<String> topics) throws InterruptedException {
        try {
            var partitions = healthy(topics);
            partitions.values().forEach(replicas -> Collections.rotate(replicas, 1));
            assign(partitions);
            return electFirstReplicas(partitions);
        } catch (ExecutionException brokerIsDown) {
            return 0;
        }
    }

    /** Takes each partition from its leader, and gives it to a broker that must first copy it. */
    private long reassign(List<String> topics) throws InterruptedException {
        Map<TopicPartition, List<Integer>> partitions;
        List<Integer> brokers;
        try {
            partitions = healthy(topics);
            brokers = ids(List.copyOf(admin.describeCluster().nodes().get()));
        } catch (ExecutionException brokerIsDown) {
            return 0;
        }
        // The list of brokers may be older than that of the replicas, so the leader is added to it.
        partitions.values().forEach(replicas -> brokers.add(replicas.remove(0)));
        insistOn(partitions);
        for (var replicas : partitions.values()) {
            Collections.shuffle(brokers);
            replicas.add(0, brokers.stream().filter(id -> !replicas.contains(id)).findFirst().orElseThrow());
        }
        insistOn(partitions);
        try {
            electFirstReplicas(partitions);
        } catch (ExecutionException controllerIsBusy) {
            // The partitions have moved all the same.
        }
        return partitions.size();
    }

    /** The replicas, leader first, of each partition that has all of them in sync. */
    private Map<TopicPartition, List<Integer>> healthy(List<String> topics)
            throws ExecutionException, InterruptedException {
        var healthy = new HashMap<TopicPartition, List<Integer>>();
        for (var topic : admin.describeTopics(topics).allTopicNames().get().values()) {
            for (var partition : topic.partitions()) {
                var replicas = ids(partition.replicas());
                if (partition.leader() != null && replicas.size() == REPLICAS && partition.isr().size() == REPLICAS) {
                    Collections.rotate(replicas, -replicas.indexOf(partition.leader().id()));
                    healthy.put(new TopicPartition(topic.name(), partition.partition()), replicas);
                }
            }
        }
        return healthy;
    }

    /** A reassignment that stopped halfway would leave the rest of the run a replica short. */
    private void insistOn(Map<TopicPartition, List<Integer>> partitions) throws InterruptedException {
        for (boolean assigned = false; !partitions.isEmpty(); Thread.sleep(200)) {
            try {
                if (!assigned) {
                    assign(partitions);
                    assigned = true;
                }
                if (admin.listPartitionReassignments().reassignments().get().isEmpty()) {
                    return;
                }
            } catch (ExecutionException error) {
                System.err.println("reassigning again after: " + error.getCause());
            }
        }
    }

    private void assign(Map<TopicPartition, List<Integer>> partitions)
            throws ExecutionException, InterruptedException {
        var changes = new HashMap<TopicPartition, Optional<NewPartitionReassignment>>();
        partitions.forEach((partition, replicas) ->
                changes.put(partition, Optional.of(new NewPartitionReassignment(replicas))));
        admin.alterPartitionReassignments(changes).all().get();
    }

    private long electFirstReplicas(Map<TopicPartition, List<Integer>> partitions)
            throws ExecutionException, InterruptedException {
        var errors = admin.electLeaders(ElectionType.PREFERRED, partitions.keySet()).partitions().get();
        return errors.values().stream().filter(Optional::isEmpty).count();
    }

    private static List<Integer> ids(List<Node> nodes) {
        return new ArrayList<>(nodes.stream().map(Node::id).toList());
    }
}

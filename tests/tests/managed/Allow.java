import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.common.acl.AccessControlEntry;
import org.apache.kafka.common.acl.AclBinding;
import org.apache.kafka.common.acl.AclBindingFilter;
import org.apache.kafka.common.acl.AclOperation;
import org.apache.kafka.common.acl.AclPermissionType;
import org.apache.kafka.common.resource.PatternType;
import org.apache.kafka.common.resource.ResourcePattern;
import org.apache.kafka.common.resource.ResourceType;
import org.apache.kafka.common.security.auth.KafkaPrincipal;

/**
 * Adds ACLs, which rdkafka cannot, and ends once the broker applies them.
 *
 * <p>Arguments: the brokers, then any number of "user RESOURCE_TYPE name OPERATION".
 */
public final class Allow {
    private Allow() {}

    public static void main(String[] arguments) throws ExecutionException, InterruptedException {
        List<AclBinding> rights = new ArrayList<>();
        for (int i = 1; i < arguments.length; i++) {
            String[] words = arguments[i].split(" ");
            String principal = new KafkaPrincipal(KafkaPrincipal.USER_TYPE, words[0]).toString();
            rights.add(new AclBinding(
                    new ResourcePattern(ResourceType.valueOf(words[1]), words[2], PatternType.LITERAL),
                    new AccessControlEntry(principal, "*", AclOperation.valueOf(words[3]), AclPermissionType.ALLOW)));
        }
        try (Admin admin = Admin.create(Map.<String, Object>of("bootstrap.servers", arguments[0]))) {
            admin.createAcls(rights).all().get();
            while (!admin.describeAcls(AclBindingFilter.ANY).values().get().containsAll(rights)) {
                Thread.sleep(20);
            }
        }
    }
}

import java.net.URLDecoder;
import java.nio.charset.StandardCharsets;
import java.util.Base64;
import java.util.List;
import java.util.Map;
import java.util.Set;
import javax.security.auth.callback.Callback;
import javax.security.auth.login.AppConfigurationEntry;
import org.apache.kafka.common.security.auth.AuthenticateCallbackHandler;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerExtensionsValidatorCallback;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerToken;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerValidatorCallback;

/**
 * Judges tokens on a broker. It takes "until-MILLIS" with Confluent's two extensions, and an MSK token
 * that is signed by the key AKIDTRUSTED for eu-west-1. It does not verify that signature.
 */
public class CloudLogin implements AuthenticateCallbackHandler {
    private record Token(String value, long lifetimeMs) implements OAuthBearerToken {
        public Set<String> scope() { return Set.of(); }
        public String principalName() { return "trusted"; }
        public Long startTimeMs() { return null; }
    }

    public void handle(Callback[] callbacks) {
        for (Callback callback : callbacks) {
            if (callback instanceof OAuthBearerValidatorCallback check) {
                long expiry = expiry(check.tokenValue());
                if (expiry > System.currentTimeMillis()) {
                    check.token(new Token(check.tokenValue(), expiry));
                } else {
                    check.error("invalid_token", null, null);
                }
            } else if (callback instanceof OAuthBearerExtensionsValidatorCallback check) {
                Map<String, String> wanted = Map.of("logicalCluster", "lkc-1", "identityPoolId", "pool-1");
                if (check.token().value().startsWith("until-") && !check.inputExtensions().map().equals(wanted)) {
                    check.error("logicalCluster", "the extensions are wrong");
                }
            }
        }
    }

    private static long expiry(String token) {
        if (token.startsWith("until-")) {
            return Long.parseLong(token.substring("until-".length()));
        }
        String encoded = new String(Base64.getUrlDecoder().decode(token), StandardCharsets.UTF_8);
        String url = URLDecoder.decode(encoded, StandardCharsets.UTF_8);
        boolean isOurs = url.startsWith("https://kafka.eu-west-1.amazonaws.com/?Action=kafka-cluster:Connect&")
            && url.contains("X-Amz-Credential=AKIDTRUSTED/");
        return isOurs ? System.currentTimeMillis() + 900_000 : 0;
    }

    public void configure(Map<String, ?> settings, String mechanism, List<AppConfigurationEntry> entries) {}

    public void close() {}
}

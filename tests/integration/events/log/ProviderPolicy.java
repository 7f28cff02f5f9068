import java.util.Map;
import java.util.Set;
import org.apache.kafka.common.errors.InvalidConfigurationException;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.AlterConfigPolicy;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** Refuses topics as hosted clusters are reported to. The start of a topic's name says which cluster it plays. */
public class ProviderPolicy implements CreateTopicPolicy, AlterConfigPolicy {
    private static final Map<String, Long> FLOORS = Map.of("segment.bytes", 52_428_800L, "segment.ms", 14_400_000L);
    private static final Set<String> SERVERLESS =
        Set.of("cleanup.policy", "max.message.bytes", "message.timestamp.type", "retention.bytes", "retention.ms");

    @Override
    public void validate(CreateTopicPolicy.RequestMetadata request) {
        if (request.topic().startsWith("full") && request.topic().contains(".c.")) {
            throw new PolicyViolationException("The cluster's limit of 100 partitions would be exceeded.");
        }
        check(request.topic(), request.configs());
    }

    @Override
    public void validate(AlterConfigPolicy.RequestMetadata request) {
        check(request.resource().name(), request.configs());
    }

    private static void check(String topic, Map<String, String> configs) {
        configs.forEach((key, value) -> {
            if (topic.startsWith("floors") && FLOORS.containsKey(key) && Long.parseLong(value) < FLOORS.get(key)) {
                throw new PolicyViolationException(String.format(
                    "Config property '%s' with value '%s' is lower than the minimum allowed value of %d.",
                    key, value, FLOORS.get(key)));
            }
            if (topic.startsWith("serverless") && !SERVERLESS.contains(key)) {
                throw new InvalidConfigurationException("Cannot set " + key + ". These can be set: " + SERVERLESS);
            }
            if (topic.startsWith("brief") && key.equals("retention.ms") && value.equals("-1")) {
                throw new PolicyViolationException("retention.ms may not be unlimited.");
            }
        });
    }

    @Override
    public void configure(Map<String, ?> settings) {}

    @Override
    public void close() {}
}

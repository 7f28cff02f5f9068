// Asks a question and prints its answer, in Avro both ways. In this folder:
//   mvn -q dependency:copy-dependencies
//   java -cp 'target/dependency/*' Ask.java ../../schemas/turnlog/schemas/v1 CONVERSATION TEXT [AGENT]

import java.io.File;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.time.Instant;
import java.util.Map;
import java.util.UUID;
import org.apache.avro.Schema;
import org.apache.avro.generic.GenericData;
import org.apache.avro.generic.GenericRecord;
import org.apache.avro.generic.GenericRecordBuilder;
import org.apache.avro.message.BinaryMessageDecoder;
import org.apache.avro.message.BinaryMessageEncoder;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

public class Ask {
  public static void main(String[] args) throws Exception {
    String kafka = System.getenv().getOrDefault("TURNLOG_KAFKA", "127.0.0.1:19092");
    String prefix = System.getenv().getOrDefault("TURNLOG_PREFIX", "turnlog");
    String conversation = args[1], id = UUID.randomUUID().toString();
    Schema asked = new Schema.Parser().parse(new File(args[0], "QuestionAsked.avsc"));
    Schema answered = new Schema.Parser().parse(new File(args[0], "QuestionAnswered.avsc"));
    GenericRecord question = new GenericRecordBuilder(asked)
        .set("conversation_id", conversation)
        .set("event_id", id)
        .set("text", args[2])
        .set("agent", args.length > 3 ? args[3] : "search")
        .build();
    byte[] value = new BinaryMessageEncoder<GenericRecord>(GenericData.get(), asked).encode(question).array();

    Map<String, Object> writing = Map.of("bootstrap.servers", kafka);
    Map<String, Object> reading = Map.of("bootstrap.servers", kafka, "isolation.level", "read_committed");
    try (var producer = new KafkaProducer<>(writing, new StringSerializer(), new ByteArraySerializer());
        var consumer = new KafkaConsumer<>(reading, new StringDeserializer(), new ByteArrayDeserializer())) {
      // Find the end of the answers before asking, so that a quick answer is not missed.
      var partitions = consumer.partitionsFor(prefix + ".answers").stream()
          .map(each -> new TopicPartition(each.topic(), each.partition()))
          .toList();
      consumer.assign(partitions);
      consumer.endOffsets(partitions).forEach(consumer::seek);
      producer.send(new ProducerRecord<>(prefix + ".inbox", conversation, value)).get();

      for (var deadline = Instant.now().plusSeconds(120); Instant.now().isBefore(deadline); ) {
        for (var outcome : consumer.poll(Duration.ofSeconds(1))) {
          if (!id.equals(header(outcome, "question_id"))) continue;
          if (!header(outcome, "status").equals("answered")) {
            throw new IllegalStateException("the question's status is " + header(outcome, "status"));
          }
          var decoder = new BinaryMessageDecoder<GenericRecord>(GenericData.get(), answered);
          System.out.println(decoder.decode(outcome.value()).get("text"));
          return;
        }
      }
      throw new IllegalStateException("no outcome came; is the question in " + prefix + ".rejected?");
    }
  }

  static String header(ConsumerRecord<?, ?> record, String name) {
    return new String(record.headers().lastHeader(name).value(), StandardCharsets.UTF_8);
  }
}

import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.annotation.JsonIgnoreProperties;
import com.fasterxml.jackson.core.JsonGenerator;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.ObjectReader;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.security.GeneralSecurityException;
import java.util.ArrayList;
import java.util.Base64;
import java.util.List;
import java.util.Map;
import java.util.function.BiConsumer;
import javax.crypto.Mac;
import javax.crypto.spec.SecretKeySpec;

/** The work on an event that every Java peer shares: reading it, signing it, and making its audit document. */
final class Work {
    static final ObjectMapper JSON = new ObjectMapper();
    private static final ObjectReader ENVELOPES = JSON.readerFor(Envelope.class);
    private static final ObjectReader EVENTS = JSON.readerFor(Map.class);
    private static final List<String> ATTRIBUTES = List.of("id", "source", "type", "subject", "time");
    private static final ThreadLocal<Mac> MAC = ThreadLocal.withInitial(Work::mac);

    /** The attributes that a webhook needs; the data is passed over unparsed. */
    @JsonIgnoreProperties(ignoreUnknown = true)
    record Envelope(String id, String type) {}

    static String setting(String name) {
        return System.getenv(name);
    }

    static Envelope envelope(byte[] event) {
        return read(ENVELOPES, event);
    }

    static Map<String, Object> parse(byte[] event) {
        return read(EVENTS, event);
    }

    private static <T> T read(ObjectReader reader, byte[] event) {
        try {
            return reader.readValue(event);
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }

    /** Gives the headers of a Standard Webhooks request. */
    static void sign(String id, byte[] body, BiConsumer<String, Object> header) {
        String now = Long.toString(System.currentTimeMillis() / 1000);
        Mac mac = MAC.get();
        mac.update((id + "." + now + ".").getBytes(UTF_8));
        header.accept("Content-Type", "application/cloudevents+json");
        header.accept("webhook-id", id);
        header.accept("webhook-timestamp", now);
        header.accept("webhook-signature", "v1," + Base64.getEncoder().encodeToString(mac.doFinal(body)));
    }

    private static Mac mac() {
        try {
            Mac mac = Mac.getInstance("HmacSHA256");
            byte[] key = Base64.getDecoder().decode(setting("SECRET").substring("whsec_".length()));
            mac.init(new SecretKeySpec(key, "HmacSHA256"));
            return mac;
        } catch (GeneralSecurityException e) {
            throw new IllegalStateException(e);
        }
    }

    /** Writes the two bulk lines of the document that eventfan stores: the original, its leaves, and its words. */
    static void index(JsonGenerator bulk, Map<String, Object> event, byte[] raw) throws IOException {
        bulk.writeStartObject();
        bulk.writeObjectFieldStart("create");
        bulk.writeStringField("_id", (String) event.get("id"));
        bulk.writeEndObject();
        bulk.writeEndObject();
        bulk.writeRaw('\n');

        bulk.writeStartObject();
        for (String attribute : ATTRIBUTES) {
            bulk.writeStringField(attribute, (String) event.get(attribute));
        }
        bulk.writeFieldName("raw");
        bulk.writeUTF8String(raw, 0, raw.length);
        List<String> texts = new ArrayList<>();
        bulk.writeArrayFieldStart("kv");
        leaves(bulk, "data", event.get("data"), texts);
        bulk.writeEndArray();
        bulk.writeStringField("text", String.join(" ", texts));
        bulk.writeEndObject();
        bulk.writeRaw('\n');
    }

    private static void leaves(JsonGenerator bulk, String path, Object value, List<String> texts) throws IOException {
        if (value instanceof Map<?, ?> members) {
            for (var member : members.entrySet()) {
                leaves(bulk, path + "." + member.getKey(), member.getValue(), texts);
            }
        } else if (value instanceof List<?> items) {
            for (Object item : items) {
                leaves(bulk, path, item, texts);
            }
        } else {
            bulk.writeString(path + "=" + value);
            if (value instanceof String text) {
                texts.add(text);
            }
        }
    }
}

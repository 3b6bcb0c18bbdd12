import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.annotation.JsonIgnoreProperties;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.ObjectReader;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.security.GeneralSecurityException;
import java.util.Base64;
import java.util.Map;
import java.util.function.BiConsumer;
import javax.crypto.Mac;
import javax.crypto.spec.SecretKeySpec;

/** The work on an event that every Java peer shares: reading it and signing it. */
final class Work {
    static final ObjectMapper JSON = new ObjectMapper();
    private static final ObjectReader ENVELOPES = JSON.readerFor(Envelope.class);
    private static final ObjectReader EVENTS = JSON.readerFor(Map.class);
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
}

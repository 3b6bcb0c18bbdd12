import com.fasterxml.jackson.core.JsonGenerator;
import com.fasterxml.jackson.core.JsonParser;
import com.fasterxml.jackson.core.JsonToken;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.security.MessageDigest;
import java.security.NoSuchAlgorithmException;
import java.time.Instant;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.Set;

/**
 * The document that eventfan stores, so that OpenSearch has the same work with both. It is read in one streaming pass.
 * Accents are left for OpenSearch to fold, and only a whole value counts as an address.
 */
final class AuditDocument {
    private static final List<String> ATTRIBUTES = List.of("id", "source", "type", "subject");
    private static final Set<String> WORDLESS = Set.of("specversion", "time", "datacontenttype", "data_base64");

    private final MessageDigest sha256;
    private final Map<String, String> attributes = new HashMap<>();
    private final List<String> terms = new ArrayList<>();
    private final StringBuilder words = new StringBuilder();
    private byte[] raw;

    AuditDocument() throws NoSuchAlgorithmException {
        sha256 = MessageDigest.getInstance("SHA-256");
    }

    /** Takes the next event, and gives its type. */
    String read(byte[] event) throws IOException {
        raw = event;
        attributes.clear();
        terms.clear();
        words.setLength(0);
        try (JsonParser parser = Work.JSON.createParser(event)) {
            parser.nextToken();
            for (String name; (name = parser.nextFieldName()) != null; ) {
                if (parser.nextToken().isScalarValue()) {
                    attributes.put(name, parser.getText());
                }
                leaves(parser, name, !WORDLESS.contains(name));
            }
        }
        return attributes.get("type");
    }

    private void leaves(JsonParser parser, String path, boolean hasWords) throws IOException {
        JsonToken token = parser.currentToken();
        if (token == JsonToken.START_OBJECT) {
            for (String name; (name = parser.nextFieldName()) != null; ) {
                parser.nextToken();
                leaves(parser, path + "." + name, hasWords);
            }
        } else if (token == JsonToken.START_ARRAY) {
            while (parser.nextToken() != JsonToken.END_ARRAY) {
                leaves(parser, path, hasWords);
            }
        } else {
            String text = parser.getText();
            terms.add(path + "=" + text);
            if (hasWords && (token == JsonToken.VALUE_STRING || token.isNumeric())) {
                words.append(text).append(' ');
                if (text.indexOf('@') > 0) {
                    terms.add("#address=" + text);
                }
            }
        }
    }

    /** Writes its two lines of a bulk request. */
    void write(JsonGenerator bulk, String topic, int partition, long offset) throws IOException {
        Instant time = Instant.parse(attributes.get("time"));
        var key = ByteBuffer.allocate(20).putInt((int) time.getEpochSecond()).put(sha256.digest(raw), 0, 16);
        bulk.writeStartObject();
        bulk.writeObjectFieldStart("create");
        bulk.writeStringField("_id", HexFormat.of().formatHex(key.array()));
        bulk.writeEndObject();
        bulk.writeEndObject();
        bulk.writeRaw('\n');

        bulk.writeStartObject();
        bulk.writeNumberField("time", time.toEpochMilli());
        bulk.writeNumberField("order", offset << 32 | Integer.toUnsignedLong(key.getInt(16)));
        bulk.writeNumberField("stored", System.currentTimeMillis());
        bulk.writeBooleanField("activity", false);
        for (String attribute : ATTRIBUTES) {
            bulk.writeStringField(attribute, attributes.get(attribute));
        }
        bulk.writeStringField("position", topic + "/" + partition + "@" + offset);
        bulk.writeFieldName("raw");
        bulk.writeUTF8String(raw, 0, raw.length);
        bulk.writeArrayFieldStart("kv");
        for (String term : terms) {
            bulk.writeString(term);
        }
        bulk.writeString("#activity=false");
        bulk.writeEndArray();
        bulk.writeStringField("text", words.toString());
        bulk.writeEndObject();
        bulk.writeRaw('\n');
    }
}

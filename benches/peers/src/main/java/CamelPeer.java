import com.github.mustachejava.DefaultMustacheFactory;
import com.github.mustachejava.Mustache;
import com.rabbitmq.client.Channel;
import com.rabbitmq.client.ConnectionFactory;
import com.rabbitmq.client.MessageProperties;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.StringReader;
import java.io.StringWriter;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.apache.camel.Exchange;
import org.apache.camel.Message;
import org.apache.camel.builder.RouteBuilder;
import org.apache.camel.component.http.HttpComponent;
import org.apache.camel.component.kafka.KafkaConstants;
import org.apache.camel.impl.DefaultCamelContext;

/** Apache Camel. Routing and mapping are plain Java, which is faster than its expression languages. */
public final class CamelPeer extends RouteBuilder {
    private static final Map<String, String> FAN_OUT = Map.of(
            "com.example.order.shipped", "direct:webhook",
            "com.example.invoice.issued", "direct:email",
            "com.example.transaction.created", "direct:amqp");
    private static final String HTTP = "?httpMethod=POST&copyHeaders=false&skipControlHeaders=true"
            + "&skipResponseHeaders=true";

    private final String job = Work.setting("JOB");
    private final Mustache subject = template("subject");
    private final Mustache text = template("text");
    private final Mustache html = template("html");
    private final Channel rabbit;

    private record Routed(String endpoint, byte[] event) {}

    CamelPeer() throws Exception {
        var factory = new ConnectionFactory();
        factory.setUri(Work.setting("AMQP"));
        rabbit = factory.newConnection().createChannel();
        rabbit.confirmSelect();
    }

    public static void main(String[] args) throws Exception {
        var context = new DefaultCamelContext();
        context.setStreamCaching(false);
        context.getComponent("http", HttpComponent.class).setCookieManagementDisabled(true);
        context.addRoutes(new CamelPeer());
        context.start();
        Thread.currentThread().join();
    }

    @Override
    public void configure() {
        String kafka = "kafka:{{env:TOPIC}}?brokers={{env:BROKERS}}&groupId={{env:TOPIC}}&autoOffsetReset=earliest"
                + "&maxPollRecords=1000&valueDeserializer=org.apache.kafka.common.serialization.ByteArrayDeserializer";
        if (job.equals("audit") || job.equals("fan-out")) {
            // One consumer group reads and parses each event once, for all four destinations.
            from(kafka + "&consumersCount=2&batching=true&pollTimeoutMs=50")
                    .process(this::bulk)
                    .to("{{env:STORE}}/{{env:NAME}}-audit-v1-camel/_bulk" + HTTP + "&filter_path=errors,items.*.status")
                    .process(CamelPeer::checkBulkReply)
                    .split(exchangeProperty("others"))
                    .process(CamelPeer::unwrap)
                    .toD("${exchangeProperty.endpoint}")
                    .end()
                    .process(batch -> rabbit.waitForConfirmsOrDie());
        } else {
            // A consumer for each partition is as parallel as Camel gets with order kept.
            from(kafka + "&consumersCount={{env:PARTITIONS}}").to("direct:" + job);
        }
        from("direct:webhook").filter(CamelPeer::sign).to("{{env:WEBHOOK}}" + HTTP);
        from("direct:email").filter(this::compose).to("{{env:SMTP}}?from=shop@example.com&contentType=text/html"
                + "&useHeaderRecipients=true&useHeaderSubject=true");
        from("direct:amqp").process(this::publish);
    }

    private void bulk(Exchange exchange) throws Exception {
        List<?> batch = exchange.getMessage().getBody(List.class);
        var body = new ByteArrayOutputStream(batch.size() * 3000);
        var others = new ArrayList<Routed>();
        var document = new AuditDocument();
        try (var bulk = Work.JSON.createGenerator(body).setRootValueSeparator(null)) {
            for (Object item : batch) {
                Message message = ((Exchange) item).getMessage();
                byte[] raw = message.getBody(byte[].class);
                String type = document.read(raw);
                if (type.startsWith("com.example.")) {
                    document.write(bulk, (String) message.getHeader(KafkaConstants.TOPIC),
                            (Integer) message.getHeader(KafkaConstants.PARTITION),
                            (Long) message.getHeader(KafkaConstants.OFFSET));
                }
                if (job.equals("fan-out") && FAN_OUT.containsKey(type)) {
                    others.add(new Routed(FAN_OUT.get(type), raw));
                }
            }
        }
        exchange.setProperty("others", others);
        fresh(exchange, body.toByteArray()).setHeader(Exchange.CONTENT_TYPE, "application/x-ndjson");
    }

    private static void checkBulkReply(Exchange exchange) throws IOException {
        if (!Boolean.FALSE.equals(Work.parse(exchange.getMessage().getBody(byte[].class)).get("errors"))) {
            throw new IOException("a bulk item failed");
        }
    }

    private static void unwrap(Exchange exchange) {
        var routed = exchange.getMessage().getBody(Routed.class);
        exchange.setProperty("endpoint", routed.endpoint());
        fresh(exchange, routed.event());
    }

    private static boolean sign(Exchange exchange) {
        byte[] event = exchange.getMessage().getBody(byte[].class);
        var envelope = Work.envelope(event);
        Work.sign(envelope.id(), event, fresh(exchange, event)::setHeader);
        return envelope.type().startsWith("com.example.");
    }

    private boolean compose(Exchange exchange) {
        var event = Work.parse(exchange.getMessage().getBody(byte[].class));
        var customer = (Map<?, ?>) ((Map<?, ?>) event.get("data")).get("customer");
        Message mail = fresh(exchange, render(html, event));
        mail.setHeader("To", customer.get("email"));
        mail.setHeader("Subject", render(subject, event).strip());
        mail.setHeader("CamelMailAlternativeBody", render(text, event));
        return ((String) event.get("type")).startsWith("com.example.");
    }

    private synchronized void publish(Exchange exchange) throws IOException {
        byte[] event = exchange.getMessage().getBody(byte[].class);
        rabbit.basicPublish("", Work.setting("TOPIC"), true, MessageProperties.PERSISTENT_BASIC, event);
    }

    /** Sets the body and drops the headers, which Camel would otherwise send on. */
    private static Message fresh(Exchange exchange, Object body) {
        Message message = exchange.getMessage();
        message.getHeaders().clear();
        message.setBody(body);
        return message;
    }

    private static String render(Mustache template, Object event) {
        return template.execute(new StringWriter(), event).toString();
    }

    /** eventfan's template, with its one loop respelled in Mustache. */
    private static Mustache template(String part) throws IOException {
        String source = Files.readString(Path.of(Work.setting("TEMPLATES"), "order", part + ".hbs"))
                .replace("#each data.items", "#data.items").replace("/each", "/data.items");
        return new DefaultMustacheFactory().compile(new StringReader(source), part);
    }
}

-- The columns of Apiman's outbox, for trying the connector without Apiman, which makes this table itself.
CREATE TABLE outbox (
    id            BIGSERIAL PRIMARY KEY,
    event_version BIGINT NOT NULL,
    payload       JSON NOT NULL,
    source        VARCHAR(255) NOT NULL,
    subject       VARCHAR(255) NOT NULL,
    time          TIMESTAMP WITHOUT TIME ZONE NOT NULL,
    type          VARCHAR(255) NOT NULL
);

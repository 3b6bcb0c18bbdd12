FROM rust:1.100-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --release --locked --bin eventfan && install -s target/release/eventfan /usr/local/bin

FROM debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates && rm -rf /var/lib/apt/lists/*
COPY --from=build /usr/local/bin/eventfan /usr/local/bin/
USER 65534:65534
WORKDIR /etc/eventfan
EXPOSE 8080
ENTRYPOINT ["eventfan"]
CMD ["run"]

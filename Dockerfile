# The `oncebox` command. This image has not been built by the project's tests.
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path relay --root /usr/local

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates libssl3 zlib1g \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --system --uid 10001 oncebox
COPY --from=build /usr/local/bin/oncebox /usr/local/bin/oncebox
USER 10001
ENTRYPOINT ["oncebox"]
CMD ["relay"]

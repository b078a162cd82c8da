# The official Redis or Valkey image, with cguard loaded:
#
#     docker build -t cguard .
#     docker build -t cguard --build-arg BASE=valkey/valkey:9 .
#     docker run -p 127.0.0.1:6380:6379 cguard --maxmemory 1gb --maxmemory-policy volatile-lru
#
# BASE must be a Debian image, not an Alpine one: the module is built for glibc.
ARG BASE=redis:8

# Debian 12, so that the module loads on images of that release and of later ones.
FROM rust:1-bookworm AS build
RUN apt-get update && apt-get install -y --no-install-recommends libclang-dev python3
WORKDIR /cguard
COPY Cargo.toml Cargo.lock LICENSE redis.conf.example ./
COPY monitoring monitoring
COPY packaging packaging
COPY src src
RUN packaging/build-module libcguard.so && packaging/install libcguard.so /usr out
RUN python3 packaging/notices.py >out/usr/share/cguard/THIRD-PARTY-NOTICES && cp LICENSE out/usr/share/cguard

FROM $BASE
COPY --from=build /cguard/out/usr/lib/cguard /usr/lib/cguard
COPY --from=build /cguard/out/usr/share/cguard /usr/share/cguard
COPY packaging/container-entrypoint /usr/local/bin/cguard-entrypoint
ENTRYPOINT ["cguard-entrypoint"]

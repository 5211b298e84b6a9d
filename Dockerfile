FROM docker.io/library/debian:bookworm-slim AS build
COPY tools/debian-build.txt /tmp/
RUN apt-get update -qq \
 && xargs apt-get install -qq -y --no-install-recommends </tmp/debian-build.txt \
 && rm -rf /var/lib/apt/lists/*
WORKDIR /src
COPY . .
# ccache hashes the locale, so the host's is needed to reuse what the host has compiled.
ARG LANG
RUN cmake -S . -B build -G Ninja -DWARMSET_TESTS=OFF \
 && cmake --build build --parallel "$(nproc)" --target warmset

FROM docker.io/library/debian:bookworm-slim
RUN apt-get update -qq \
 && apt-get install -qq -y --no-install-recommends ca-certificates libabsl20220623 \
      libcurl4 libfmt9 libfuse3-3 libgnutls30 libgrpc++1.51 libgssapi-krb5-2 libkrb5-3 liblmdb0 \
      libmicrohttpd12 libprometheus-cpp-core1.0 libprotobuf32 libpugixml1v5 libssl3 libxxhash0 \
      libyaml-cpp0.7 \
 && rm -rf /var/lib/apt/lists/*
COPY --from=build /src/build/warmset /usr/local/bin/warmset
# A library missing from the list above fails the build here, and not a pod later.
RUN ["warmset", "--help"]
ENTRYPOINT ["warmset"]

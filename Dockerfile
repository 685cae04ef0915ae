# docker build --target cpu|slim|full .      docs/install.md says what each holds.
ARG BASE=debian:12-slim
ARG CUDA=13.0

FROM ${BASE} AS build
COPY deploy/common.sh /src/deploy/
RUN bash -ec 'source /src/deploy/common.sh && install_build_tools'
COPY . /src
RUN cmake -S /src -B /src/build -DCONVD_CUDA=OFF \
    && cmake --build /src/build --parallel "$(nproc)" \
    && cmake --install /src/build --component program --prefix /out/program --strip

# Only the toolkit is taken from NVIDIA's image, so that everything is built on one Debian.
FROM nvidia/cuda:${CUDA}.0-devel-ubuntu22.04 AS toolkit

FROM build AS build-cuda
ARG CUDA
COPY --from=toolkit /usr/local/cuda-${CUDA} /usr/local/cuda
RUN cmake -S /src -B /src/build -DCONVD_CUDA=ON -DCONVD_CUDA_CARDS=all \
    && cmake --build /src/build --parallel "$(nproc)" --target convd_cuda \
    && cmake --install /src/build --component cuda --prefix /out/cuda --strip
# cuFFT opens the last two for some sizes.
RUN mkdir -p /out/libraries && cp -P -t /out/libraries /usr/local/cuda/lib64/libcublasLt.so.* \
    /usr/local/cuda/lib64/libcufft.so.* /usr/local/cuda/lib64/libnvJitLink.so.* \
    /usr/local/cuda/lib64/libnvrtc.so.* /usr/local/cuda/lib64/libnvrtc-builtins.so.*

FROM ${BASE} AS runtime
RUN apt-get update -qq \
    && apt-get install -y -qq --no-install-recommends libcjson1 libjpeg62-turbo libmicrohttpd12 \
        libgnutls30 libnghttp2-14 libpng16-16 libprotobuf-c1 libsqlite3-0 libuv1 \
    && apt-get clean && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --no-log-init --home-dir /var/cache/convd --shell /usr/sbin/nologin convd \
    && install -d -o convd -g convd /var/cache/convd
COPY --from=build /out/program /usr/local
COPY deploy/docker/healthcheck /usr/local/bin/convd-healthcheck
ENV CONVD_LISTEN=0.0.0.0:8000 CONVD_GRPC_LISTEN=0.0.0.0:8001 \
    CONVD_METRICS_LISTEN=127.0.0.1:8002 XDG_CACHE_HOME=/var/cache
USER 10001:10001
EXPOSE 8000 8001
HEALTHCHECK --interval=10s --timeout=3s --start-period=10m CMD ["convd-healthcheck"]
ENTRYPOINT ["convd"]
CMD ["serve", "/usr/local/share/convd/digits/digits.json"]

FROM runtime AS slim
COPY --from=build-cuda /out/cuda /usr/local
# The container runtime brings the driver; `utility` is NVML, for the GPU's gauges.
ENV CONVD_DEVICE=cuda NVIDIA_DRIVER_CAPABILITIES=compute,utility
# GKE mounts the driver here instead, and does not tell the loader.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64

FROM slim AS full
COPY --from=build-cuda /out/libraries /usr/local/lib/convd
ENV LD_LIBRARY_PATH=/usr/local/lib/convd:${LD_LIBRARY_PATH}

# Last, so that it is what a plain `docker build` makes.
FROM runtime AS cpu

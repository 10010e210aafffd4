# Two images: `--target api`, which has no torch, and `--target worker`.
# For a CUDA worker add `--build-arg TORCH=cuda`; torch's wheels bring the CUDA libraries.

FROM python:3.11-slim AS build-api
WORKDIR /src
RUN python -m venv /opt/assay
ENV PATH=/opt/assay/bin:$PATH PIP_NO_CACHE_DIR=1 PIP_CONSTRAINT=/src/constraints.txt
COPY . .
RUN pip install ".[api]"

FROM build-api AS build-worker
ARG TORCH=cpu
RUN if [ "$TORCH" = cpu ]; then pip install --no-deps --index-url https://download.pytorch.org/whl/cpu torch; fi \
    && pip install ".[worker]"

FROM python:3.11-slim AS runtime
RUN useradd --uid 10001 --create-home assay && install -d -o assay -m 0700 /data
ENV PATH=/opt/assay/bin:$PATH ASSAY_HOME=/data
USER 10001
WORKDIR /home/assay
ENTRYPOINT ["assay"]

FROM runtime AS worker
ARG TORCH=cpu
USER root
# Training compiles its GPU kernels, which takes a C compiler.
RUN if [ "$TORCH" = cuda ]; then apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev \
    && rm -r /var/lib/apt/lists; fi
USER 10001
COPY --from=build-worker /opt/assay /opt/assay
CMD ["worker"]

FROM runtime AS api
COPY --from=build-api /opt/assay /opt/assay
EXPOSE 8000
CMD ["serve", "--host", "0.0.0.0"]

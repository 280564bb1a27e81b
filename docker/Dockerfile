FROM python:3.11-slim-bookworm AS python
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore

FROM python AS wheel
COPY . /source
RUN pip wheel --no-deps --wheel-dir /wheel /source

FROM python AS base
# A new volume takes its owner from the folder that it is mounted on.
RUN useradd --uid 10001 --no-create-home preceptor && install -d -o preceptor /work /var/lib/monitor
# USER lets the image run under any uid, such as the owner of a mounted folder.
ENV HOME=/tmp USER=preceptor PYTHONUNBUFFERED=1
WORKDIR /work

FROM base AS trainer
COPY constraints.txt /
# PyPI's torch brings several gigabytes of CUDA, which training here does not use.
RUN pip install --constraint /constraints.txt --index-url https://download.pytorch.org/whl/cpu --no-deps torch
COPY --from=wheel /wheel /wheel
RUN pip install --constraint /constraints.txt "$(echo /wheel/*.whl)[train]"
USER 10001
ENTRYPOINT ["preceptor"]

# The settings are copied into the images, since SELinux or a strict umask would make a mount unreadable.
FROM nginx:1.30-alpine AS proxy
COPY --chmod=755 docker /etc/preceptor
USER nginx

FROM prom/prometheus:v3.13.2 AS prometheus
COPY --chmod=755 docker /etc/preceptor
USER nobody

FROM base AS service
COPY --from=wheel /wheel /wheel
RUN pip install /wheel/*.whl
COPY --chmod=755 docker /etc/preceptor
USER 10001
EXPOSE 8000
CMD ["preceptor", "serve", "--host", "0.0.0.0"]

# Any glibc image with python3 (3.10 to 3.13) and its venv module.
ARG BASE_IMAGE=python:3.12-slim

FROM ${BASE_IMAGE} AS build
ARG PIP_INDEX_URL
COPY . /source
RUN python3 -m venv /opt/gpuwhy \
    && /opt/gpuwhy/bin/pip install --no-cache-dir --only-binary :all: --require-hashes \
        -r /source/requirements.lock \
    && /opt/gpuwhy/bin/pip install --no-cache-dir --no-index --no-build-isolation /source \
    && /opt/gpuwhy/bin/pip uninstall --yes pip setuptools

FROM ${BASE_IMAGE}
COPY --from=build /opt/gpuwhy /opt/gpuwhy
ENV PATH=/opt/gpuwhy/bin:${PATH} STATE_DIRECTORY=/var/lib/gpuwhy
# The launcher makes added capabilities work without root: see deploy/entrypoint.py.
RUN install -d -o 19473 -g 19473 /var/lib/gpuwhy \
    && cp -L /opt/gpuwhy/bin/python /opt/gpuwhy/bin/launcher \
    && python -c "from gpuwhy.deploy.entrypoint import mark; mark('/opt/gpuwhy/bin/launcher')"
# NVIDIA's container runtime mounts the host's NVML. The image holds no driver and no CUDA.
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=utility
USER 19473:19473
EXPOSE 19473
HEALTHCHECK --interval=60s --timeout=10s --start-period=30s CMD ["python", "-I", "-S", "-c", \
    "import http.client as h; c = h.HTTPConnection('127.0.0.1', 19473); c.request('GET', '/healthz'); assert c.getresponse().status == 200"]
ENTRYPOINT ["/opt/gpuwhy/bin/launcher", "-I", "-m", "gpuwhy.deploy.entrypoint"]
CMD ["run", "--listen", ":19473"]

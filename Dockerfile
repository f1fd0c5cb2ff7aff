# Build it (with buildah or Podman, add --format docker to keep the health check), and run it:
#
#   docker build -t gpuwhy .
#   docker run -d --name gpuwhy --restart unless-stopped --read-only \
#       --gpus all --pid host --uts host -p 127.0.0.1:19473:19473 -v gpuwhy:/var/lib/gpuwhy \
#       --cap-drop ALL --cap-add SYS_PTRACE --cap-add DAC_READ_SEARCH --cap-add SYSLOG \
#       --security-opt apparmor=unconfined --security-opt label=disable \
#       --device /dev/kmsg:/dev/kmsg:r gpuwhy
#
# A published port shows only what /metrics holds, unless it has a password (docs/http.md). For the
# rest, run `docker exec gpuwhy gpuwhy doctor`, or report, or top.
#
# Without --pid host it sees no job. Ranks and logs need the first two capabilities and the
# security options; the kernel log needs SYSLOG and the device. Jobs' logs are reached through
# /proc, so mount only what `logs.paths` names.
#
# Arguments replace CMD below. With TLS or another port, give your own --health-cmd.
# Keep the entry point, and leave no-new-privileges for it to set. With capabilities it loses
# LD_LIBRARY_PATH, so NVML must be in the loader's cache, where NVIDIA's runtime puts it.

# Any glibc image with python3 (3.10 to 3.14) and its venv module.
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

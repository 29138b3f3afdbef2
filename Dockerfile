# Set BASE to a mirror or a digest. The pins in requirements/ are resolved for Python 3.11.
ARG BASE=docker.io/library/python:3.11-slim-bookworm

FROM ${BASE} AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore
WORKDIR /src
COPY requirements/ requirements/
# Wheels only, so that no dependency runs code of its own during the build.
RUN python -m venv --without-pip /opt/readyby \
 && pip --python /opt/readyby/bin/python install --no-deps --only-binary :all: --requirement requirements/runtime.txt \
 && pip install --only-binary :all: --constraint requirements/dev.txt hatchling
COPY pyproject.toml README.md LICENSE ./
COPY operator/ operator/
RUN pip wheel --no-deps --no-build-isolation --wheel-dir dist . \
 && pip --python /opt/readyby/bin/python install --no-deps dist/*.whl \
 && pip --python /opt/readyby/bin/python check

FROM ${BASE}
# The base ships pip and setuptools, and no bytecode, which a read-only root could never cache.
RUN rm -rf /usr/local/bin/pip* /usr/local/lib/python3*/site-packages/* /usr/local/lib/python3*/ensurepip \
 && python -m compileall -q -x '/(test|tests|idlelib|lib2to3)/' "$(python -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')"
COPY --from=build /opt/readyby /opt/readyby
ENV PATH=/opt/readyby/bin:$PATH PYTHONUNBUFFERED=1 PYTHONDONTWRITEBYTECODE=1
# kopf asks for the user's name, and neither our UID nor one that OpenShift picks is in /etc/passwd.
ENV USER=readyby HOME=/
LABEL org.opencontainers.image.title=readyby \
      org.opencontainers.image.description="A Kubernetes operator that sizes vLLM deployments and scales them ahead of traffic" \
      org.opencontainers.image.licenses=Apache-2.0
# A number, so that the kubelet can verify runAsNonRoot.
USER 65532:65532
EXPOSE 8080
ENTRYPOINT ["readyby"]
CMD ["run", "--listen=:8080"]

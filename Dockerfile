# docker build -t berth:0.2.0 .
ARG PYTHON_IMAGE=python:3.11-slim

FROM ${PYTHON_IMAGE} AS build
WORKDIR /source
COPY . .
RUN python -m venv --without-pip /opt/berth \
    && pip --python /opt/berth/bin/python install --no-cache-dir --constraint constraints.txt .
# Only `berth up` and the sandbox fetch programs, and Berth imports none of the generated Kubernetes API.
RUN pip --python /opt/berth/bin/python uninstall --yes py-rattler \
    && find /opt/berth -path '*/kubernetes/*client/*' -name '*.pyc' -delete

FROM ${PYTHON_IMAGE}
COPY --from=build /opt/berth /opt/berth
# asyncpg looks for certificates under $HOME, which must be a folder that it may search.
ENV PATH=/opt/berth/bin:$PATH PYTHONUNBUFFERED=1 HOME=/tmp
USER 65532:65532
ENTRYPOINT ["berth"]
CMD ["--help"]

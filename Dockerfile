ARG BASE_IMAGE=debian:bookworm-slim

FROM ${BASE_IMAGE} AS python
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends python3 \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt/archives/*.deb /var/cache/apt/*.bin

FROM python AS build
RUN apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends python3-venv
RUN python3 -m venv /opt/bids-brainsim
ENV PATH=/opt/bids-brainsim/bin:$PATH PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /src

# Behind a TLS proxy, give pip its CA bundle with --secret id=ca,src=FILE.
COPY requirements.txt ./
RUN --mount=type=secret,id=ca \
    if [ -s /run/secrets/ca ]; then export PIP_CERT=/run/secrets/ca; fi \
    && pip install --quiet --no-compile --no-deps --requirement requirements.txt
COPY pyproject.toml README.md LICENSE ./
COPY bids_brainsim bids_brainsim
RUN --mount=type=secret,id=ca \
    if [ -s /run/secrets/ca ]; then export PIP_CERT=/run/secrets/ca; fi \
    && pip install --quiet --no-compile --no-deps . \
    && pip check \
    && pip uninstall --quiet --yes pip setuptools

# -I keeps out the host's PYTHON* variables and user packages, which Apptainer lets in.
# The bytecode is not checked against file dates, which converting an image can change.
WORKDIR /opt/bids-brainsim
RUN sed -i '1s/$/ -I/' bin/bids-brainsim* \
    && find lib/python3*/site-packages -type d -name tests -not -path '*/numpy/*' -prune -exec rm -r {} + \
    && python -m compileall -q -f -j 0 --invalidation-mode unchecked-hash lib \
    && chmod -R a+rX .

FROM python
LABEL org.opencontainers.image.title="bids-brainsim" \
      org.opencontainers.image.description="A BIDS App that synthesizes brain image cohorts from registered PET, SPECT and other maps" \
      org.opencontainers.image.version="0.2.0" \
      org.opencontainers.image.authors="The bids-brainsim developers" \
      org.opencontainers.image.licenses="Apache-2.0"
COPY --from=build /opt/bids-brainsim /opt/bids-brainsim
ENV PATH=/opt/bids-brainsim/bin:$PATH LANG=C.UTF-8 PYTHONNOUSERSITE=1
ENTRYPOINT ["/opt/bids-brainsim/bin/python", "-I", "-m", "bids_brainsim.cli.entrypoint"]

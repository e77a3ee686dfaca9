# shellcheck shell=bash
# Helm 4: the plain manifests are compared with its output.

provide helm 'at_least 4.0 helm version --short' \
  'from_conda kubernetes-helm=4.2.0 helm' \
  "from_go ${TOOLS@Q}/bin helm.sh/helm/v4/cmd/helm@v4.2.0"
